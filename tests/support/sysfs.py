"""A stand-in for /sys, laid out as the amdgpu driver lays it out."""

NODES = "class/kfd/kfd/topology/nodes"


def make_sysfs(folder, *versions, compute_units=None):
    """A machine with a CPU and one GPU for each `gfx_target_version`."""
    add_node(folder, 0, cpu_cores_count=16, simd_count=0, gfx_target_version=0)
    for node, version in enumerate(versions, start=1):
        add_node(
            folder,
            node,
            simd_count=2 * (compute_units[node - 1] if compute_units else 60),
            simd_per_cu=2,
            gfx_target_version=version,
            location_id=node << 8,
            domain=0,
            drm_render_minor=127 + node,
        )
        add_card(folder, f"0000:{node:02x}:00.0", "amdgpu")
    return folder


def withhold(folder, node):
    """Make a GPU's node unreadable, as the kernel does for a job that was not given it."""
    (folder / NODES / str(node) / "properties").write_text("")


def add_node(folder, node, **properties):
    path = folder / NODES / str(node) / "properties"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name} {value}\n" for name, value in properties.items()))


def add_card(folder, address, driver, vendor="0x1002", pci_class="0x030000"):
    device = folder / "bus/pci/devices" / address
    device.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{pci_class}\n")
    if driver:
        (device / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
    card = folder / "class/drm" / f"card{len(list(device.parent.iterdir())) - 1}"
    card.mkdir(parents=True)
    (card / "device").symlink_to(device)
