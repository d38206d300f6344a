"""HSA_OVERRIDE_GFX_VERSION makes ROCm take a GPU for another. The wrong one hangs the GPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.system.gpus import Gpu
from rocforge.verify.audit.contents import find_text
from rocforge.verify.report import Finding

VARIABLE = "HSA_OVERRIDE_GFX_VERSION"
# Each has all of its stand-in's instructions and registers. Sharing a family is not enough:
# gfx906 lacks gfx900's mad-mix instructions, and gfx1102 has fewer registers than gfx1100.
_STAND_INS = {
    **dict.fromkeys(("gfx902", "gfx909", "gfx90c"), "gfx900"),
    **dict.fromkeys(("gfx1011", "gfx1012", "gfx1013"), "gfx1010"),
    **dict.fromkeys((f"gfx103{stepping}" for stepping in range(1, 7)), "gfx1030"),
    "gfx1101": "gfx1100",
}


def stand_in(gpu: Gpu) -> GpuTarget | None:
    """The other GPU whose code this one can run safely."""
    name = _STAND_INS.get(gpu.target.processor)
    return GpuTarget(name) if name else None


def setting(gpu: Gpu, target: GpuTarget, gpus: Sequence[Gpu], per_device: bool) -> str:
    """Shell assignments that make `gpu` pass for `target`, and no other GPU pass for a stranger."""
    version = ".".join(map(str, target.version))
    if all(other.target == gpu.target for other in gpus):
        return f"{VARIABLE}={version}"
    if per_device:
        return f"{VARIABLE}_{gpu.node}={version}"
    return f"ROCR_VISIBLE_DEVICES={gpus.index(gpu)} {VARIABLE}={version}"


def has_per_device_override(prefix: Path) -> bool:
    """The runtime has since ROCm 6.2. Older ones ignore the numbered variable without a word."""
    runtimes = [
        path
        for pattern in ("libhsa-runtime64*.so*", "libhsakmt*.so*")
        for path in prefix.rglob(pattern)
        if path.is_file() and not path.is_symlink()
    ]
    return not runtimes or any(find_text(path, f"{VARIABLE}_%".encode()) for path in runtimes)


def in_force(
    gpu: Gpu, environment: Mapping[str, str], per_device: bool = True
) -> tuple[str, GpuTarget | None] | None:
    """The variable that overrides this GPU now, and what to; None for a value that ROCm rejects."""
    for name in (f"{VARIABLE}_{gpu.node}", VARIABLE) if per_device else (VARIABLE,):
        if name in environment:
            match = re.fullmatch(r"([1-9][0-9]?)\.([0-9])\.([0-9]|1[0-5])", environment[name])
            return name, match and GpuTarget(f"gfx{match[1]}{match[2]}{int(match[3]):x}")
    return None


def is_hidden(gpu: Gpu, gpus: Sequence[Gpu], environment: Mapping[str, str]) -> bool:
    listed = environment.get("ROCR_VISIBLE_DEVICES", "").replace(" ", "").split(",")
    return all(map(str.isdecimal, listed)) and str(gpus.index(gpu)) not in listed


def findings(gpus: Sequence[Gpu], environment: Mapping[str, str]) -> Iterator[Finding]:
    for gpu in gpus:
        found = in_force(gpu, environment)
        if not found or is_hidden(gpu, gpus, environment):
            continue
        name, target = found
        if target is None:
            message = f"{name} is not a version like 10.3.0, so ROCm may see no GPU. Unset it."
            yield Finding("override", "error", gpu.address, message)
        elif target not in (gpu.target, stand_in(gpu)):
            yield Finding(
                "override",
                "error" if target.version[:2] != gpu.target.version[:2] else "warning",
                gpu.address,
                f"{name} makes this {gpu.target} run code for {target}, which can hang it or "
                "give wrong numbers. Unset it, or set it only for the GPU that needs it.",
            )
