"""Which compiler a ROCm has, exactly enough that a change to it is noticed."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.resources import DATA
from rocforge.suppliers.base import RocmInstall
from rocforge.system.fingerprints import Fingerprints

_IDENTITY = DATA / "recipes/common/compiler_identity.sh"
_SYSTEM_LIBRARIES = ("libc.so.6", "libstdc++.so.6")


def identify_compiler(
    rocm: RocmInstall, system_dirs: Sequence[str], hashes: Fingerprints
) -> dict[str, str]:
    """hipcc's version, the hash that ccache knows it by, and that of the libraries it links."""
    hipcc = rocm.rocm_path / "bin/hipcc"
    if not rocm.tree.resolve(hipcc).is_file():
        raise MachineError(f"{hipcc} is missing.", "Install ROCm's compiler, or use FROM=binary.")
    banner = _run(rocm, str(hipcc), "--version")
    if banner.returncode:
        reason = banner.stderr.strip().rpartition("\n")[2]
        raise MachineError(f"{hipcc} does not run: {reason}", "Mend the ROCm installation.")

    identity = _run(rocm, "bash", "-c", _IDENTITY.read_text(), _IDENTITY.name, str(hipcc))
    linked = (path for name in _SYSTEM_LIBRARIES for _, path in rocm.tree.glob(system_dirs, name))
    return {
        "version": "; ".join(line for line in banner.stdout.splitlines() if " version" in line),
        "sha256": identity.stdout.strip(),
        "system_libraries": hashes.of_all(linked),
    }


def _run(rocm: RocmInstall, *argv: str) -> subprocess.CompletedProcess[str]:
    # Left to itself, every hipcc finds its device libraries. Given ROCM_PATH, Debian's does not.
    command = rocm.sandbox.wrap(argv, env={"PATH": rocm.environment["PATH"]}, cwd=Path("/"))
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
