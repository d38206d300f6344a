"""The machine's AMD GPUs, read from sysfs so that no ROCm is needed to ask."""

from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import InputError

_NODES = "class/kfd/kfd/topology/nodes"
_AMD = "0x1002"
# Display controllers, and processing accelerators, which is what the MI300 calls itself.
_GPU_CLASSES = ("0x03", "0x12")


@dataclass(frozen=True)
class Gpu:
    """A GPU that the kernel offers for compute."""

    target: GpuTarget
    node: int
    """Its number in the kernel's topology, where CPUs come first."""
    compute_units: int
    address: str
    """On the PCI bus, like 0000:03:00.0."""
    render_minor: int | None
    unique_id: int = 0
    """What ROCm makes the GPU's UUID from. Some cards have none."""


@dataclass(frozen=True)
class PciGpu:
    """An AMD GPU on the PCI bus, whether or not it can compute."""

    address: str
    driver: str | None


def machine_gpus(sysfs: Path = Path("/sys")) -> list[Gpu]:
    """In the order that ROCm numbers them. GPUs hidden from this process are left out."""
    return [gpu for gpu in map(_read_node, _nodes(sysfs)) if gpu]


def withheld_nodes(sysfs: Path) -> list[int]:
    """List the nodes of the GPUs that this container or job was not given."""
    return [int(node.name) for node in _nodes(sysfs) if not _read(node / "properties")]


def pci_gpus(sysfs: Path) -> list[PciGpu]:
    found = []
    for device in sorted((sysfs / "bus/pci/devices").glob("*")):
        if _read(device / "vendor") == _AMD and _read(device / "class").startswith(_GPU_CLASSES):
            driver = device / "driver"
            name = driver.readlink().name if driver.is_symlink() else None
            found.append(PciGpu(device.name, name))
    return found


def _nodes(sysfs: Path) -> list[Path]:
    nodes = (node for node in (sysfs / _NODES).glob("*") if node.name.isdecimal())
    return sorted(nodes, key=lambda node: int(node.name))


def _read_node(node: Path) -> Gpu | None:
    pairs = (line.split() for line in _read(node / "properties").splitlines())
    values = {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdecimal()}
    version = values.get("gfx_target_version", 0)
    try:
        target = GpuTarget.parse(f"gfx{version // 10000}{version // 100 % 100}{version % 100:x}")
    except InputError:
        return None  # A CPU says 0.
    if target.version != (version // 10000, version // 100 % 100, version % 100):
        return None
    bus, slot = divmod(values.get("location_id", 0), 256)
    return Gpu(
        target=target,
        node=int(node.name),
        compute_units=values.get("simd_count", 0) // (values.get("simd_per_cu") or 1),
        address=f"{values.get('domain', 0):04x}:{bus:02x}:{slot >> 3:02x}.{slot & 7}",
        render_minor=values.get("drm_render_minor") or None,
        unique_id=values.get("unique_id", 0),
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""  # The kernel refuses the nodes of GPUs that a container or job was not given.
