import json

import pytest

from rocforge.catalog.targets import parse_targets
from rocforge.elf.kernel_data import copy_kernel_data, files_under, is_needed, target_of
from rocforge.errors import InputError

FOR_GFX90A = [
    "Kernels.so-000-gfx90a-xnack+.hsaco",
    "Kernels.so-000-gfx90a-xnack-.hsaco",
    "TensileLibrary_Type_SS_fallback.dat",
    "TensileLibrary_lazy_gfx90a.dat",
]
FOR_OTHERS = ["Kernels.so-000-gfx900.hsaco", "gfx1100/TensileLibrary.dat"]


@pytest.fixture
def folder(tmp_path):
    for name in FOR_GFX90A + FOR_OTHERS:
        (tmp_path / "library" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "library" / name).write_text(name)
    return tmp_path / "library"


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("gfx90878.db", "gfx908"),
        ("gfx90a68.db", "gfx90a"),
        ("gfx1030_36.kdb", "gfx1030"),
        ("gfx942130.HIP.fdb.txt", "gfx942"),
        ("gfx110060.db", "gfx1100"),
        ("gfx908_ConvAsm1x1U_decoder.ktn.model", "gfx908"),
        ("Kernels.so-000-gfx90a-xnack-.hsaco", "gfx90a:xnack-"),
        ("TensileLibrary_Type_DD_fallback_gfx1010.hsaco", "gfx1010"),
        ("Kernels.so-000-gfx10-3-generic.hsaco", "gfx10-3-generic"),
        ("extop_gfx1201.co", "gfx1201"),
        ("gfx942/TensileLibrary.dat", "gfx942"),
        ("TensileLibrary.dat", "None"),
        ("TensileLiteLibrary_lazy_Mapping.dat", "None"),
        ("Kernels.so-000-gfx000.hsaco", "None"),
    ],
)
def test_target_of(name, target):
    assert str(target_of(name)) == target


def test_generic_files_and_xnack_variants():
    assert is_needed("Kernels.so-000-gfx11-generic.hsaco", parse_targets("gfx1101"))
    assert not is_needed("Kernels.so-000-gfx9-generic.hsaco", parse_targets("gfx90a"))
    assert not is_needed("Kernels.so-000-gfx90a-xnack+.hsaco", parse_targets("gfx90a:xnack-"))


def test_prune_keeps_the_gpus_files_and_the_shared_ones(cli, folder, tmp_path):
    code, out, _ = cli("prune", folder, "--arch", "gfx90a", "-o", tmp_path / "out", "--json")
    assert code == 0
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        name: name for name in FOR_GFX90A
    }
    assert json.loads(out)["dropped"] == ["gfx900", "gfx1100"]


@pytest.mark.parametrize(
    ("arch", "output", "message"),
    [
        ("gfx942", "out", "has no code for gfx942"),
        ("gfx90a", "library", "already exists"),
        ("gfx90a", "library/inner", "is inside"),
    ],
)
def test_a_refusal_changes_nothing(cli, folder, tmp_path, arch, output, message):
    before = sorted(tmp_path.rglob("*"))
    code, _, err = cli("prune", folder, "--arch", arch, "-o", tmp_path / output)
    assert (code, message in err) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before


def test_no_gpus_named_copies_everything(folder, tmp_path):
    copy_kernel_data(folder, tmp_path / "out", None)
    assert files_under(tmp_path / "out") == sorted(FOR_GFX90A + FOR_OTHERS)


def test_a_link_becomes_a_file_when_its_original_is_dropped(folder, tmp_path):
    (folder / "gfx90a68.db").symlink_to(FOR_OTHERS[0])
    (folder / "gfx90a6e.db").symlink_to(folder / FOR_GFX90A[0])
    copy_kernel_data(folder, tmp_path / "out", parse_targets("gfx90a"))
    assert (tmp_path / "out/gfx90a68.db").read_text() == FOR_OTHERS[0]
    assert str((tmp_path / "out/gfx90a6e.db").readlink()) == FOR_GFX90A[0]


@pytest.mark.parametrize("target", ["../private", "missing", "link.dat"])
def test_a_link_to_anything_else_is_refused(folder, tmp_path, target):
    (tmp_path / "private").write_text("not kernel data")
    (folder / "link.dat").symlink_to(target)
    with pytest.raises(InputError, match=r"link\.dat is neither"):
        copy_kernel_data(folder, tmp_path / "out", None)
    assert not (tmp_path / "out").exists()


def test_pruning_takes_a_target_that_is_newer_than_the_table(cli, folder, tmp_path):
    (folder / "Kernels.so-000-gfx1250.hsaco").write_text("code")
    assert cli("prune", folder, "--arch", "gfx1250", "-o", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/Kernels.so-000-gfx1250.hsaco").exists()
