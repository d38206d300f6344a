"""Which compiler a ROCm has, exactly enough that a change to it is noticed."""

import re
import subprocess
from pathlib import Path, PurePath

from rocforge.errors import MachineError
from rocforge.resolve.plan import Plan
from rocforge.suppliers.provide import RocmInstall
from rocforge.system.fingerprints import Fingerprints

_DRY_RUN = ("-###", "-x", "hip", "--offload-arch=gfx900", "-c", "/dev/null", "-o", "/dev/null")
_CLANG_OR_BITCODE = re.compile(r'"(/[^"]*(?:\.bc|/clang[-+\d]*))"')
_SYSTEM_LIBRARIES = ("libc.so.6", "libstdc++.so.6")


def identify_compiler(plan: Plan, supply: RocmInstall, hashes: Fingerprints) -> dict[str, str]:
    """hipcc is a wrapper, so this is a hash of what it runs, reads and links with."""
    hipcc = supply.rocm_path / "bin/hipcc"
    if not supply.tree.resolve(hipcc).is_file():
        raise MachineError(f"{hipcc} is missing.", "Install ROCm's compiler, or use FROM=binary.")
    banner = _run(supply, hipcc, "--version")
    if banner.returncode:
        reason = banner.stderr.strip().rpartition("\n")[2]
        raise MachineError(f"{hipcc} does not run: {reason}", "Mend the ROCm installation.")

    used = _CLANG_OR_BITCODE.findall(_run(supply, hipcc, *_DRY_RUN).stderr)
    files = [supply.tree.resolve(PurePath(path)) for path in (hipcc, *used)]
    folders = plan.facts_for(plan.product.name)["system_dirs"]
    files += [path for name in _SYSTEM_LIBRARIES for _, path in supply.tree.glob(folders, name)]
    return {
        "version": "; ".join(line for line in banner.stdout.splitlines() if " version" in line),
        "sha256": hashes.of_all(filter(Path.is_file, files)),
    }


def _run(
    supply: RocmInstall, program: PurePath, *arguments: str
) -> subprocess.CompletedProcess[str]:
    # Left to itself, every hipcc finds its device libraries. Given ROCM_PATH, Debian's does not.
    environment = {"PATH": supply.environment["PATH"]}
    command = supply.sandbox.wrap([str(program), *arguments], env=environment, cwd=Path("/"))
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
