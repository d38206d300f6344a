"""Real conda, as a channel's user would run it."""

import json
import os
import re
import subprocess

from rocforge.progress import Progress
from rocforge.system.conda import tool_environment


def conda_install(folder, channels, specs, settings, **environment):
    """Create `folder`/env from these channels alone; returns the installed file names."""
    conda = tool_environment(["python=3.11", "conda"], settings, Progress()) / "bin/conda"
    folder.mkdir(parents=True, exist_ok=True)
    argv = [conda, "create", "--yes", "--quiet", "--override-channels", "-p", folder / "env"]
    argv += [word for channel in channels for word in ("-c", channel)]
    network = re.compile(r"_proxy$|^SSL_CERT_|_CA_BUNDLE$", re.IGNORECASE)
    environment |= {
        **{name: value for name, value in os.environ.items() if network.search(name)},
        "HOME": str(folder),
        "PATH": "/usr/bin:/bin",
        "CONDA_PKGS_DIRS": str(folder / "pkgs"),
        "CONDA_NOTIFY_OUTDATED_CONDA": "false",
        "CONDA_NUMBER_CHANNEL_NOTICES": "0",
    }
    result = subprocess.run([*argv, *specs], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return {json.loads(path.read_text())["fn"] for path in folder.glob("env/conda-meta/*.json")}
