"""Where ROCm comes from: this machine, Debian or AMD's repository."""
