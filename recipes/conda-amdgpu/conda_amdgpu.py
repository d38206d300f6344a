"""Give conda the virtual packages __amdgpu and __amdgpu_arch, with the values that rattler gives.

This runs inside conda, on every solve, so it imports nothing but conda and loads no GPU library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from conda import CondaError
from conda.plugins import hookimpl
from conda.plugins.types import CondaVirtualPackage

SYSFS = Path("/sys")


@hookimpl(hookwrapper=True)
def conda_virtual_packages() -> Generator[None, Any, None]:
    # conda stops if two plugins offer one name, so see first what the others have offered.
    outcome = yield
    try:
        others = [package for packages in outcome.get_result() for package in packages]
        ours = {}
        if not any(package.name == "amdgpu_arch" for package in others):
            ours = versions(SYSFS, os.environ)
    except Exception as error:  # A wrapper hands errors on through the outcome.
        outcome.force_exception(error)
        return
    taken = {package.name for package in others}
    added = [CondaVirtualPackage(name, ours[name], "0") for name in ours if name not in taken]
    outcome.force_result([others, added])


def versions(sysfs: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The virtual packages that are present, by name."""
    gpus = list(_compute_gpus(sysfs))
    presence = environment.get("CONDA_OVERRIDE_AMDGPU")
    arch = environment.get("CONDA_OVERRIDE_AMDGPU_ARCH")
    if presence not in (None, "", "0"):
        raise CondaError("CONDA_OVERRIDE_AMDGPU must be 0 (there is an AMD GPU) or empty (none).")
    if arch and not re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}", arch):
        raise CondaError(
            "CONDA_OVERRIDE_AMDGPU_ARCH must be three numbers, or empty: "
            "gfx1100 is 11.0.0, and gfx90a is 9.0.10."
        )
    if presence == "" or not (presence or gpus or _has_display_gpu(sysfs)):
        return {}
    # The most compute units, so that a graphics card wins over a newer processor's own GPU.
    detected = max(gpus)[1] if gpus else ()
    numbers = detected if arch is None else [int(part) for part in arch.split(".") if part]
    found = {"amdgpu": "0", "amdgpu_arch": ".".join(map(str, numbers))}
    return {name: version for name, version in found.items() if version}


def _compute_gpus(sysfs: Path) -> Iterator[tuple[int, tuple[int, int, int]]]:
    for node in sysfs.glob("class/kfd/kfd/topology/nodes/*"):
        found = re.findall(r"^(\w+) ([0-9]{1,10})$", _read(node / "properties"), re.MULTILINE)
        values = {name: int(value) for name, value in found}
        if version := values.get("gfx_target_version"):
            per_unit = values.get("simd_per_cu")
            units = values.get("simd_count", 0) // per_unit if per_unit else 0
            yield units, (version // 10000 % 100, version // 100 % 100, version % 100)


def _has_display_gpu(sysfs: Path) -> bool:
    return any(
        _read(device / "vendor") == "0x1002" and (device / "driver").resolve().name == "amdgpu"
        for device in sysfs.glob("class/drm/card*/device")
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""  # A job or container may not read the GPUs that it was not given.
