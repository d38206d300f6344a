import pytest

from rocforge.catalog.targets import GpuTarget
from rocforge.system.gpus import Gpu, PciGpu, machine_gpus, pci_gpus
from support.sysfs import NODES, add_card, add_node, make_sysfs


@pytest.mark.parametrize(
    ("version", "name"),
    [(90010, "gfx90a"), (90402, "gfx942"), (100302, "gfx1032"), (120500, "gfx1250")],
)
def test_the_kernels_number_becomes_a_target(tmp_path, version, name):
    assert machine_gpus(make_sysfs(tmp_path, version)) == [
        Gpu(GpuTarget(name), node=1, compute_units=60, address="0000:01:00.0", render_minor=128)
    ]


def test_a_machine_without_the_driver_has_no_gpus(tmp_path):
    assert machine_gpus(tmp_path) == []
    assert pci_gpus(tmp_path) == []


def test_nodes_are_in_numeric_order(tmp_path):
    gpus = machine_gpus(make_sysfs(tmp_path, *[90402] * 11))
    assert [gpu.node for gpu in gpus] == list(range(1, 12))


@pytest.mark.parametrize("version", ["", "banana", "-1", "91000", "90099", "9" * 30])
def test_a_node_that_makes_no_sense_does_not_hide_the_others(tmp_path, version):
    add_node(make_sysfs(tmp_path, 110000), 2, gfx_target_version=version)
    assert [gpu.node for gpu in machine_gpus(tmp_path)] == [1]


def test_a_node_that_cannot_be_read_is_left_out(tmp_path):
    (make_sysfs(tmp_path, 110000) / NODES / "2/properties").mkdir(parents=True)
    assert [gpu.node for gpu in machine_gpus(tmp_path)] == [1]


def test_cards_are_amds_gpus_with_or_without_a_driver(tmp_path):
    add_card(tmp_path, "0000:01:00.0", None)
    add_card(tmp_path, "0000:01:00.1", "snd_hda_intel", pci_class="0x040300")
    add_card(tmp_path, "0000:02:00.0", "nouveau", vendor="0x10de")
    add_card(tmp_path, "0000:03:00.0", "vfio-pci", pci_class="0x120000")
    assert pci_gpus(tmp_path) == [PciGpu("0000:01:00.0", None), PciGpu("0000:03:00.0", "vfio-pci")]
