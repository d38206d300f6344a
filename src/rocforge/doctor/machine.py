"""What ROCm needs of the machine, and which of its GPUs a HIP program sees."""

import grp
import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocforge.catalog.cards import OVERRIDE_VARIABLE
from rocforge.catalog.targets import GpuTarget
from rocforge.output import Finding
from rocforge.system.gpus import Gpu, pci_gpus, withheld_nodes

ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
_HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_UNMAPPED_GROUP = 65534
"""The owner that the kernel shows for a group that a user namespace does not map."""
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv")


Version = tuple[int, ...]


def numbers_in(text: str) -> Version:
    """The major and minor of the first version in a text."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text)[:2]))


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _host_glibc() -> Version | None:
    name, version = platform.libc_ver()
    return numbers_in(version) if name == "glibc" else None


@dataclass(frozen=True)
class Machine:
    sysfs: Path = Path("/sys")
    glibc: Version | None = field(default_factory=_host_glibc)
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)

    @property
    def root(self) -> Path:
        return self.sysfs.absolute().parent

    @property
    def dev(self) -> Path:
        return self.root / "dev"

    @property
    def is_wsl(self) -> bool:
        return (self.dev / "dxg").exists() and not (self.dev / "kfd").exists()

    def render_node(self, gpu: Gpu) -> Path:
        return self.dev / f"dri/renderD{gpu.render_minor}"

    def lacks(self, device: Path) -> bool:
        """Whether a device is known to be missing. A copy of sysfs comes with none to look at."""
        return self.dev.is_dir() and not device.exists()


def wsl_finding(machine: Machine, *, is_gpu_named: bool) -> Finding:
    message = (
        "This is WSL, where ROCm reaches the GPU through /dev/dxg and not through amdgpu. That "
        "needs AMD's Adrenalin driver in Windows, and AMD's runtime for WSL (librocdxg, with "
        "HSA_ENABLE_DXG_DETECTION=1), which these packages do not include."
    )
    if is_gpu_named:
        return Finding("driver", "warning", str(machine.dev / "dxg"), message)
    next_step = 'WSL does not list its GPUs, so name yours, as in --arch "RX 7900 XTX".'
    return Finding("driver", "error", str(machine.dev / "dxg"), f"{message} {next_step}")


def driver_findings(machine: Machine, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    if machine.is_wsl and not gpus:
        yield wsl_finding(machine, is_gpu_named=False)
        return
    computing = {gpu.address for gpu in gpus}
    idle = [card for card in pci_gpus(machine.sysfs) if card.address not in computing]
    withheld = len(withheld_nodes(machine.sysfs))
    # A withheld node does not say which card it is, so the two can only be counted.
    if withheld >= sum(card.driver == "amdgpu" for card in idle):
        idle = [card for card in idle if card.driver != "amdgpu"]
    if not gpus and withheld:
        yield Finding(
            "driver",
            "error",
            str(machine.sysfs),
            "This job or container was given none of the machine's GPUs. Ask for one, with "
            "Slurm's --gpus=1 or Docker's --device /dev/kfd --device /dev/dri.",
        )
    elif not gpus and not idle:
        yield Finding(
            "driver",
            "error",
            str(machine.sysfs),
            "No AMD GPU was found. On a cluster, run this on a compute node. To install for "
            'another machine, name its GPU, as in --arch MI250X or --arch "RX 7900 XTX".',
        )
    for card in idle:
        if card.driver is None:
            cause = "has no driver. Load it with `sudo modprobe amdgpu`, then read `sudo dmesg`."
        elif card.driver != "amdgpu":
            cause = f"is held by the {card.driver} driver, and ROCm needs amdgpu."
        else:
            cause = (
                "is not offered for compute. Look for kfd in `sudo dmesg`, and use Linux 5.15 "
                "or later."
            )
        yield Finding(
            "driver", "warning" if gpus else "error", card.address, f"This AMD GPU {cause}"
        )


def permission_findings(machine: Machine, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """ROCr passes over a GPU whose render node is missing, but stops at one that is closed."""
    if not gpus:
        return
    kfd, render_nodes = machine.dev / "kfd", [machine.render_node(gpu) for gpu in gpus]
    present = [node for node in render_nodes if not machine.lacks(node)]
    for device in (kfd, *(present or render_nodes[:1])):
        if machine.lacks(device):
            remedy = "is missing. Start a container with --device /dev/kfd --device /dev/dri."
        elif device.exists() and not os.access(device, os.R_OK | os.W_OK):
            remedy = f"is closed to you. {_how_to_open(device, machine)}"
        else:
            continue
        message = f"ROCm will see no GPU, because this device {remedy}"
        yield Finding("permissions", "error", str(device), message)


def _how_to_open(device: Path, machine: Machine) -> str:
    status = device.stat()
    if status.st_gid == _UNMAPPED_GROUP:
        return (
            "A rootless container drops the host's groups. Join the render group on the host, "
            "and start the container with `podman run --group-add keep-groups`."
        )
    if status.st_gid == 0 or status.st_mode & 0o060 != 0o060:
        return "Add a udev rule that lets the render group read and write it."
    in_a_container = f"Start the container with --group-add {status.st_gid}."
    if any((machine.root / mark).exists() for mark in _CONTAINER_MARKS):
        return in_a_container
    try:
        group = grp.getgrgid(status.st_gid)
    except KeyError:
        return in_a_container
    if machine.environment.get("USER") in group.gr_mem:
        return f"You joined the {group.gr_name} group after this session began. Log in again."
    return f"Run `sudo usermod -aG {group.gr_name} $USER`, then log in again."


# How ROCm numbers a machine's GPUs, and which of them a HIP program sees.
# ROCr first drops the GPUs that it cannot open, and numbers the rest. ROCR_VISIBLE_DEVICES
# chooses among those, and HIP_VISIBLE_DEVICES then chooses among what is left.


@dataclass(frozen=True)
class NumberedGpu:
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
    available: Sequence[NumberedGpu]
    chosen: Sequence[NumberedGpu]
    rejected: str | None
    """The entry at which the runtime stopped reading."""


def named_device(target: GpuTarget) -> NumberedGpu:
    """Stand in for the only GPU of a machine that cannot be looked at."""
    return NumberedGpu(Gpu(target, 0, 0, "", None), number=0, rocr_node=None)


def find_devices(machine: Machine, gpus: Sequence[Gpu]) -> list[NumberedGpu]:
    unopened = [gpu for gpu in gpus if machine.lacks(machine.render_node(gpu))]
    skipped = [*withheld_nodes(machine.sysfs), *(gpu.node for gpu in unopened)]
    devices = {
        gpu: NumberedGpu(gpu, None, None, f"no {machine.render_node(gpu).name}") for gpu in unopened
    }
    for number, gpu in enumerate(gpu for gpu in gpus if gpu not in unopened):
        devices[gpu] = NumberedGpu(gpu, number, gpu.node - sum(node < gpu.node for node in skipped))
    for selection in _selections([devices[gpu] for gpu in gpus], machine.environment):
        for device in selection.available:
            if device not in selection.chosen:
                devices[device.gpu] = replace(device, hidden_by=selection.variable)
    return [devices[gpu] for gpu in gpus]


def show_only(devices: Sequence[NumberedGpu]) -> str:
    """Return the shell assignment that hides every other GPU."""
    return f"{ROCR_VARIABLE}={','.join(str(device.number) for device in devices)}"


def how_to_show_only(devices: Sequence[NumberedGpu], environment: Mapping[str, str]) -> str:
    # HIP's variables count among the GPUs that ROCr leaves, so they would point elsewhere.
    stale = " and ".join(name for name in _HIP_VARIABLES if name in environment)
    return f"set {show_only(devices)}{f', and unset {stale}' if stale else ''}"


def visibility_findings(
    devices: Sequence[NumberedGpu], environment: Mapping[str, str]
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


def _selections(
    devices: Sequence[NumberedGpu], environment: Mapping[str, str]
) -> Iterator[_Selection]:
    available: Sequence[NumberedGpu] = [device for device in devices if device.number is not None]
    if ROCR_VARIABLE in environment:
        selection = _select(ROCR_VARIABLE, environment[ROCR_VARIABLE], available, _read_as_rocr)
        available = selection.chosen
        yield selection
    if name := next((name for name in _HIP_VARIABLES if name in environment), None):
        yield _select(name, environment[name], available, _read_as_hip)


def _select(
    variable: str,
    value: str,
    available: Sequence[NumberedGpu],
    read: Callable[[str, Sequence[NumberedGpu]], int | None],
) -> _Selection:
    chosen: list[NumberedGpu] = []
    for entry in value.removesuffix(",").split(","):
        index = read(entry, available)
        # ROCr stops at a GPU that is named twice, and HIP passes over it.
        is_repeat = any(available.index(device) == index for device in chosen)
        if index is None or index >= len(available) or (is_repeat and variable == ROCR_VARIABLE):
            return _Selection(variable, available, chosen, entry)
        if not is_repeat:
            chosen.append(available[index])
    return _Selection(variable, available, chosen, None)


def _read_as_rocr(entry: str, available: Sequence[NumberedGpu]) -> int | None:
    """ROCr ignores case and spaces, and takes any start of a UUID that only one GPU has."""
    entry = entry.strip().lower()
    if re.fullmatch(r"\+?[0-9]{1,9}", entry):
        return int(entry)
    matches = [n for n, device in enumerate(available) if _uuid(device).lower().startswith(entry)]
    return matches[0] if len(entry) > len("gpu-") and len(matches) == 1 else None


def _read_as_hip(entry: str, available: Sequence[NumberedGpu]) -> int | None:
    """HIP takes a number only as it would print it, with no space or zero before it."""
    if re.fullmatch(r"0|[1-9][0-9]{0,8}", entry):
        return int(entry)
    matches = (n for n, device in enumerate(available) if _uuid(device).startswith(entry))
    return next(matches, None) if entry.startswith("GPU-") else None


def _uuid(device: NumberedGpu) -> str:
    return f"GPU-{device.gpu.unique_id:016x}" if device.gpu.unique_id else ""


# HSA_OVERRIDE_GFX_VERSION, and its numbered forms for single GPUs.


@dataclass(frozen=True)
class Override:
    variable: str
    target: GpuTarget | None
    """None for a value that ROCm rejects."""


def override_setting(
    device: NumberedGpu, target: GpuTarget, devices: Sequence[NumberedGpu], numbered: bool
) -> str:
    """Return shell assignments that make a GPU pass for `target`, and that harm no other GPU.

    `numbered` tells whether the runtime has a variable for each GPU, as it has from ROCm 6.2.
    """
    version = target.dotted_version
    others = (other.target for other in devices if not other.hidden_by)
    if device.number is None or all(target in (other, other.substitute) for other in others):
        return f"{OVERRIDE_VARIABLE}={version}"
    if numbered:
        return f"{OVERRIDE_VARIABLE}_{device.rocr_node}={version}"
    alike = [d for d in devices if d.target == device.target and d.number is not None]
    return f"{show_only(alike)} {OVERRIDE_VARIABLE}={version}"


def override_in_force(
    device: NumberedGpu, environment: Mapping[str, str], numbered: bool
) -> Override | None:
    for name in (
        (f"{OVERRIDE_VARIABLE}_{device.rocr_node}", OVERRIDE_VARIABLE)
        if numbered
        else (OVERRIDE_VARIABLE,)
    ):
        if name in environment:
            match = re.fullmatch(r"\s*([1-9][0-9]?)\.([0-9])\.([0-9]|1[0-5])", environment[name])
            return Override(name, match and GpuTarget(f"gfx{match[1]}{match[2]}{int(match[3]):x}"))
    return None


def override_findings(
    devices: Sequence[NumberedGpu], environment: Mapping[str, str], numbered: bool
) -> Iterator[Finding]:
    opened = [device for device in devices if device.number is not None]
    for device in opened:
        override = override_in_force(device, environment, numbered)
        if override is None:
            continue
        name, target = override.variable, override.target
        # ROCr reads the overrides before it hides any GPU.
        if target is None:
            message = f"{name} is not a version like 10.3.0, so ROCm sees no GPU. Unset it."
            yield Finding("override", "error", device.name, message)
        elif not device.hidden_by and target not in (device.target, device.target.substitute):
            yield Finding(
                "override",
                "error" if target.version[:2] != device.target.version[:2] else "warning",
                device.name,
                f"{name} makes this {device.target} run code for {target}, which can hang it or "
                "give wrong numbers. Unset it, or set it only for the GPU that needs it.",
            )
    read = {f"{OVERRIDE_VARIABLE}_{device.rocr_node}": device.target for device in opened}
    for name in sorted(environment):
        if read and name.startswith(f"{OVERRIDE_VARIABLE}_") and not (numbered and name in read):
            known = ", ".join(f"{variable} for {target}" for variable, target in read.items())
            reason = f"Here it reads {known}." if numbered else "It needs ROCm 6.2 or later."
            yield Finding("override", "warning", name, f"ROCm ignores this variable. {reason}")
