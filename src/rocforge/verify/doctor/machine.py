"""What ROCm needs of the machine itself: the driver, and leave to open its devices."""

import grp
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.system.gpus import Gpu, machine_cards
from rocforge.verify.report import Finding


def _host_glibc() -> tuple[int, ...] | None:
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else None


@dataclass(frozen=True)
class Machine:
    sysfs: Path = Path("/sys")
    glibc: tuple[int, ...] | None = field(default_factory=_host_glibc)
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)

    @property
    def dev(self) -> Path:
        return self.sysfs.absolute().parent / "dev"


def driver_findings(machine: Machine, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    cards = machine_cards(machine.sysfs)
    if not cards and not gpus:
        yield Finding(
            "driver",
            "error",
            str(machine.sysfs),
            "No AMD GPU was found. On a cluster, run this on a compute node. To install for "
            "another machine, add its selector, such as rocm-gfx90a, to the install command.",
        )
    computing = {gpu.address for gpu in gpus}
    for card in cards:
        if card.driver is None:
            cause = "has no driver. Load it with `sudo modprobe amdgpu`, then read `sudo dmesg`."
        elif card.driver != "amdgpu":
            cause = f"is held by the {card.driver} driver, and ROCm needs amdgpu."
        elif card.address not in computing:
            cause = (
                "is not offered for compute. A container or job must be given it; otherwise "
                "look for kfd in `sudo dmesg`, and use Linux 5.15 or later."
            )
        else:
            continue

        yield Finding(
            "driver", "warning" if gpus else "error", card.address, f"This AMD GPU {cause}"
        )


def permission_findings(machine: Machine, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    # A copy of another machine's sysfs comes with no devices to look at.
    if not gpus or not machine.dev.is_dir():
        return
    render_nodes = [f"dri/renderD{gpu.render_minor}" for gpu in gpus if gpu.render_minor]
    for device in (machine.dev / name for name in ("kfd", *render_nodes)):
        if not device.exists():
            remedy = "is missing. Start a container with --device /dev/kfd --device /dev/dri."
        elif not os.access(device, os.R_OK | os.W_OK):
            remedy = f"is closed to you. {_how_to_open(device)}"
        else:
            continue
        message = f"ROCm will not see the GPU, because this device {remedy}"
        yield Finding("permissions", "error", str(device), message)


def _how_to_open(device: Path) -> str:
    status = device.stat()
    if status.st_gid == 0 or status.st_mode & 0o060 != 0o060:
        return "Add a udev rule that lets the render group read and write it."
    try:
        group = grp.getgrgid(status.st_gid).gr_name
    except KeyError:
        return f"Start the container with --group-add {status.st_gid}."
    return f"Run `sudo usermod -aG {group} $USER`, then log in again."
