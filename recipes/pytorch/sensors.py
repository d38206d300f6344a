"""torch.cuda.utilization() and its relatives, read from the amdgpu driver's files in sysfs.

PyTorch would ask the amdsmi module, which needs a library that only a system's ROCm has.

package.py adds this to torch.cuda. It runs in the user's Python, which may be 3.7.
"""

import ctypes
import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import cuda  # It is still being imported, and so is no attribute of torch yet.

_SYSFS = Path("/sys")
# For each function, the files that may have its number, the best first, and what to divide it by.
_SENSORS = {
    "utilization": (["gpu_busy_percent"], 1),
    "memory_usage": (["mem_busy_percent"], 1),
    "device_memory_used": (["mem_info_vram_used"], 1),
    # Degrees at the hottest spot. An integrated GPU measures only at its edge.
    "temperature": (["hwmon/*/temp2_input", "hwmon/*/temp1_input"], 1000),
    "power_draw": (["hwmon/*/power1_average", "hwmon/*/power1_input"], 1000),  # milliwatts
    "clock_rate": (["hwmon/*/freq1_input"], 1_000_000),  # megahertz
}


def install() -> None:
    for name in _SENSORS:
        if hasattr(cuda, name):
            setattr(cuda, name, _replacement_for(name))
    cuda.list_gpu_processes = cuda.memory.list_gpu_processes = list_gpu_processes


def _replacement_for(name: str) -> "Callable[..., int]":
    @functools.wraps(getattr(cuda, name))
    def read(device: object = None) -> int:
        return _read(name, device)

    return read


def _read(name: str, device: object) -> int:
    patterns, divisor = _SENSORS[name]
    card = _SYSFS / "bus/pci/devices" / _address(_index(device))
    for pattern in patterns:
        for file in card.glob(pattern):
            # The driver lists some files that the card cannot answer for.
            with suppress(OSError):
                return int(file.read_text()) // divisor
    raise RuntimeError(
        f"The amdgpu driver gives no {name} for this GPU: {card / patterns[0]} cannot be read. "
        "Integrated, partitioned and virtual GPUs lack some sensors, and a container needs /sys."
    )


def list_gpu_processes(device: object = None) -> str:
    """Return a printout of the processes that use a GPU, and of their memory on it."""
    index, kfd = _index(device), _SYSFS / "class/kfd/kfd"
    lines = []
    for file in sorted(kfd.glob(f"proc/*/vram_{_gpu_id(kfd, _address(index))}")):
        with suppress(OSError):  # The process has just ended.
            size = int(file.read_text()) / 2**20
            if size:
                lines.append(f"process {file.parent.name:>10} uses {size:>12.3f} MB GPU memory")
    return "\n".join([f"GPU:{index}", *(lines or ["no processes are running"])])


def _gpu_id(kfd: Path, address: str) -> str:
    """The number by which the driver's files for processes know the GPU at this PCI address."""
    domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    place = {f"domain {domain}", f"location_id {bus << 8 | slot << 3 | function}"}
    for node in kfd.glob("topology/nodes/*"):
        with suppress(OSError):  # A job cannot read the GPUs that it was not given.
            if place <= set((node / "properties").read_text().splitlines()):
                return (node / "gpu_id").read_text().strip()
    raise RuntimeError(f"{kfd} does not list the GPU at {address}. A container needs /sys.")


def _index(device: object) -> int:
    cuda.init()
    index: int = cuda._get_device_index(device, optional=True)
    if not 0 <= index < cuda.device_count():
        raise RuntimeError(f"There is no GPU {index}.")
    return index


def _address(index: int) -> str:
    """Only HIP knows which card a number means, once the job's variables have hidden some."""
    hip = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_hip.so"))
    address = ctypes.create_string_buffer(32)
    cuda.check_error(hip.hipDeviceGetPCIBusId(address, len(address), index))
    return address.value.decode()
