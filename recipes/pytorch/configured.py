"""Fails unless a configured build has HIP, MAGMA and MIOpen: `python configured.py BUILD`.

When PyTorch does not find one of them it goes on without it, and exits with 0. This runs in the
Python that is built for, which may be 3.7.
"""

import re
import sys
from pathlib import Path

# What the generated build must mention, and what to do if it does not.
EXPECTED = (
    ("HIP", r"^build \S*libtorch_hip\.so\b", "Check that ROCM_PATH holds HIP's CMake files."),
    ("MAGMA", r"(?:/lib|-l)magma\b", "Check that MAGMA is in the host environment."),
    ("MIOpen", r"(?:/lib|-l)MIOpen\b", "Check that ROCM_PATH holds MIOpen's CMake files."),
    ("LAPACK", r"(?:/lib|-l)lapack\b", "Check that liblapack is in the host environment."),
)

if __name__ == "__main__":
    rules = Path(sys.argv[1], "build.ninja").read_text(encoding="utf-8", errors="replace")
    absent = [
        f"error: PyTorch was configured without {name}. {advice}"
        for name, pattern, advice in EXPECTED
        if not re.search(pattern, rules, re.MULTILINE)
    ]
    sys.exit("\n".join(absent) or None)
