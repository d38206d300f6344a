"""What ROCm needs of the machine itself: the driver, and permission to open its devices."""

import grp
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.system.gpus import Gpu, pci_gpus, withheld_nodes
from rocforge.verify.report import Finding

_UNMAPPED_GROUP = 65534
"""The owner that the kernel shows for a group that a user namespace does not map."""
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv")


def _host_glibc() -> tuple[int, ...] | None:
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else None


@dataclass(frozen=True)
class Machine:
    sysfs: Path = Path("/sys")
    glibc: tuple[int, ...] | None = field(default_factory=_host_glibc)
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
