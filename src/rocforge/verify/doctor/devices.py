"""How ROCm numbers a machine's GPUs, and which of them a HIP program sees.

ROCr first drops the GPUs that it cannot open, and numbers the rest. ROCR_VISIBLE_DEVICES chooses
among those, and HIP_VISIBLE_DEVICES then chooses among what is left.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rocforge.catalog.targets import GpuTarget
from rocforge.system.gpus import Gpu, withheld_nodes
from rocforge.verify.doctor.machine import Machine
from rocforge.verify.report import Finding

ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
_HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Device:
    gpu: Gpu
    number: int | None
    """What ROCR_VISIBLE_DEVICES calls it. None if ROCr cannot open it."""
    rocr_node: int | None
    """What HSA_OVERRIDE_GFX_VERSION_<n> calls it. This count includes the CPUs."""
    hidden_by: str | None = None
    """The variable, or the missing device, that keeps it from HIP."""

    @property
    def target(self) -> GpuTarget:
        return self.gpu.target

    @property
    def name(self) -> str:
        """What findings call it."""
        return self.gpu.address or str(self.target)


@dataclass(frozen=True)
class _Selection:
    """What one variable makes of the GPUs that are left for it to choose from."""

    variable: str
    available: Sequence[Device]
    chosen: Sequence[Device]
    rejected: str | None
    """The entry at which the runtime stopped reading."""


def named_device(target: GpuTarget) -> Device:
    """Stand in for the only GPU of a machine that cannot be looked at."""
    return Device(Gpu(target, 0, 0, "", None), number=0, rocr_node=None)


def find_devices(machine: Machine, gpus: Sequence[Gpu]) -> list[Device]:
    unopened = [gpu for gpu in gpus if machine.lacks(machine.render_node(gpu))]
    skipped = [*withheld_nodes(machine.sysfs), *(gpu.node for gpu in unopened)]
    devices = {
        gpu: Device(gpu, None, None, f"no {machine.render_node(gpu).name}") for gpu in unopened
    }
    for number, gpu in enumerate(gpu for gpu in gpus if gpu not in unopened):
        devices[gpu] = Device(gpu, number, gpu.node - sum(node < gpu.node for node in skipped))
    for selection in _selections([devices[gpu] for gpu in gpus], machine.environment):
        for device in selection.available:
            if device not in selection.chosen:
                devices[device.gpu] = replace(device, hidden_by=selection.variable)
    return [devices[gpu] for gpu in gpus]


def show_only(devices: Sequence[Device]) -> str:
    """Return the shell assignment that hides every other GPU."""
    return f"{ROCR_VARIABLE}={','.join(str(device.number) for device in devices)}"


def how_to_show_only(devices: Sequence[Device], environment: Mapping[str, str]) -> str:
    # HIP's variables count among the GPUs that ROCr leaves, so they would point elsewhere.
    stale = " and ".join(name for name in _HIP_VARIABLES if name in environment)
    return f"set {show_only(devices)}{f', and unset {stale}' if stale else ''}"


def visibility_findings(
    devices: Sequence[Device], environment: Mapping[str, str]
) -> Iterator[Finding]:
    for selection in _selections(devices, environment):
        name, count = selection.variable, len(selection.available)
        if not count or (selection.chosen and selection.rejected is None):
            continue
        setting = f"{name}={environment[name][:60]!r}"
        numbers = "only GPU 0" if count == 1 else f"GPUs 0 to {count - 1}"
        if name != ROCR_VARIABLE and ROCR_VARIABLE in environment:
            numbers += f", since it counts among those that {ROCR_VARIABLE} leaves"
        if selection.chosen:
            fact = f"ROCm stops reading {setting} at {(selection.rejected or '')[:30]!r}."
        else:
            fact = f"{setting} hides every GPU."
        message = f"{fact} It can name {numbers}, with commas between them. Correct it or unset it."
        yield Finding("visibility", "warning" if selection.chosen else "error", name, message)
    rocr, hip = (environment.get(name) for name in (ROCR_VARIABLE, _HIP_VARIABLES[0]))
    if rocr and hip and hip.count(",") > rocr.count(","):
        message = (
            f"It lists more GPUs than {ROCR_VARIABLE}, which PyTorch refuses. Set only one of them."
        )
        yield Finding("visibility", "error", _HIP_VARIABLES[0], message)


def _selections(devices: Sequence[Device], environment: Mapping[str, str]) -> Iterator[_Selection]:
    available: Sequence[Device] = [device for device in devices if device.number is not None]
    if ROCR_VARIABLE in environment:
        selection = _select(ROCR_VARIABLE, environment[ROCR_VARIABLE], available, _read_as_rocr)
        available = selection.chosen
        yield selection
    if name := next((name for name in _HIP_VARIABLES if name in environment), None):
        yield _select(name, environment[name], available, _read_as_hip)


def _select(
    variable: str,
    value: str,
    available: Sequence[Device],
    read: Callable[[str, Sequence[Device]], int | None],
) -> _Selection:
    chosen: list[Device] = []
    for entry in value.removesuffix(",").split(","):
        index = read(entry, available)
        # ROCr stops at a GPU that is named twice, and HIP passes over it.
        is_repeat = any(available.index(device) == index for device in chosen)
        if index is None or index >= len(available) or (is_repeat and variable == ROCR_VARIABLE):
            return _Selection(variable, available, chosen, entry)
        if not is_repeat:
            chosen.append(available[index])
    return _Selection(variable, available, chosen, None)


def _read_as_rocr(entry: str, available: Sequence[Device]) -> int | None:
    """ROCr ignores case and spaces, and takes any start of a UUID that only one GPU has."""
    entry = entry.strip().lower()
    if re.fullmatch(r"\+?[0-9]{1,9}", entry):
        return int(entry)
    matches = [n for n, device in enumerate(available) if _uuid(device).lower().startswith(entry)]
    return matches[0] if len(entry) > len("gpu-") and len(matches) == 1 else None


def _read_as_hip(entry: str, available: Sequence[Device]) -> int | None:
    """HIP takes a number only as it would print it, with no space or zero before it."""
    if re.fullmatch(r"0|[1-9][0-9]{0,8}", entry):
        return int(entry)
    matches = (n for n, device in enumerate(available) if _uuid(device).startswith(entry))
    return next(matches, None) if entry.startswith("GPU-") else None


def _uuid(device: Device) -> str:
    return f"GPU-{device.gpu.unique_id:016x}" if device.gpu.unique_id else ""
