"""HSA_OVERRIDE_GFX_VERSION makes ROCm take a GPU for another. The wrong one hangs the GPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rocforge.catalog.targets import GpuTarget
from rocforge.verify.doctor.devices import Device, show_only
from rocforge.verify.report import Finding

VARIABLE = "HSA_OVERRIDE_GFX_VERSION"
# Each has all of its substitute's instructions and registers. Sharing a family is not enough:
# gfx906 lacks gfx900's mad-mix instructions, and gfx1102 has fewer registers than gfx1100.
_SUBSTITUTES = {
    **dict.fromkeys(("gfx902", "gfx909", "gfx90c"), "gfx900"),
    **dict.fromkeys(("gfx1011", "gfx1012", "gfx1013"), "gfx1010"),
    **dict.fromkeys((f"gfx103{stepping}" for stepping in range(1, 7)), "gfx1030"),
    "gfx1101": "gfx1100",
}


@dataclass(frozen=True)
class Override:
    variable: str
    target: GpuTarget | None
    """None for a value that ROCm rejects."""


def substitute(target: GpuTarget) -> GpuTarget | None:
    """Return the other target whose code this GPU can run safely."""
    name = _SUBSTITUTES.get(target.processor)
    return GpuTarget(name) if name else None


def setting(device: Device, target: GpuTarget, devices: Sequence[Device], numbered: bool) -> str:
    """Return shell assignments that make a GPU pass for `target`, and that harm no other GPU.

    `numbered` tells whether the runtime has a variable for each GPU, as it has from ROCm 6.2.
    """
    version = ".".join(map(str, target.version))
    others = (other.target for other in devices if not other.hidden_by)
    if device.number is None or all(target in (other, substitute(other)) for other in others):
        return f"{VARIABLE}={version}"
    if numbered:
        return f"{VARIABLE}_{device.rocr_node}={version}"
    alike = [d for d in devices if d.target == device.target and d.number is not None]
    return f"{show_only(alike)} {VARIABLE}={version}"


def in_force(device: Device, environment: Mapping[str, str], numbered: bool) -> Override | None:
    for name in (f"{VARIABLE}_{device.rocr_node}", VARIABLE) if numbered else (VARIABLE,):
        if name in environment:
            match = re.fullmatch(r"\s*([1-9][0-9]?)\.([0-9])\.([0-9]|1[0-5])", environment[name])
            return Override(name, match and GpuTarget(f"gfx{match[1]}{match[2]}{int(match[3]):x}"))
    return None


def findings(
    devices: Sequence[Device], environment: Mapping[str, str], numbered: bool
) -> Iterator[Finding]:
    opened = [device for device in devices if device.number is not None]
    for device in opened:
        override = in_force(device, environment, numbered)
        if override is None:
            continue
        name, target = override.variable, override.target
        # ROCr reads the overrides before it hides any GPU.
        if target is None:
            message = f"{name} is not a version like 10.3.0, so ROCm sees no GPU. Unset it."
            yield Finding("override", "error", device.name, message)
        elif not device.hidden_by and target not in (device.target, substitute(device.target)):
            yield Finding(
                "override",
                "error" if target.version[:2] != device.target.version[:2] else "warning",
                device.name,
                f"{name} makes this {device.target} run code for {target}, which can hang it or "
                "give wrong numbers. Unset it, or set it only for the GPU that needs it.",
            )
    read = {f"{VARIABLE}_{device.rocr_node}": device.target for device in opened}
    for name in sorted(environment):
        if read and name.startswith(f"{VARIABLE}_") and not (numbered and name in read):
            known = ", ".join(f"{variable} for {target}" for variable, target in read.items())
            reason = f"Here it reads {known}." if numbered else "It needs ROCm 6.2 or later."
            yield Finding("override", "warning", name, f"ROCm ignores this variable. {reason}")
