"""Files against their names and their package's list, and packages in a folder."""

import base64
import hashlib
import json
import struct
import zipfile

import pytest

from rocforge.system.archives import unpack
from support.elf import make_library
from support.packages import make_package
from support.stacks import run_audit, summary, targets, tensile_files, write

NAME = "lib/libmagma.so.2"
DAMAGE = {
    "cut to three bytes": lambda data: data[:3],
    "starts with zeros": lambda data: bytes(64) + data[64:],
    "text": lambda data: b"version https://git-lfs".ljust(len(data)),
    "for ARM": lambda data: data[:18] + struct.pack("<H", 183) + data[20:],
    "for RISC-V": lambda data: data[:18] + struct.pack("<H", 243) + data[20:],
    "an object file": lambda data: data[:16] + struct.pack("<H", 1) + data[18:],
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCFORGE_SCRATCH", str(tmp_path / "scratch"))


@pytest.fixture(scope="module")
def built_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    return {
        gpu: make_library(folder / gpu / NAME, targets=[gpu]).read_bytes()
        for gpu in ("gfx90a", "gfx1100")
    }


@pytest.fixture(params=["package", "environment"])
def tree(request, tmp_path, built_for):
    """An unpacked package, or the same files as an installer would record them."""
    files = {NAME: built_for["gfx90a"], "share/notes.txt": "notes"}
    root = tmp_path / "tree"
    root.mkdir()
    unpack(make_package(tmp_path, "magma", files=files), root)
    if request.param == "environment":
        record = json.loads((root / "info/index.json").read_text())
        paths = json.loads((root / "info/paths.json").read_text())
        record |= {"files": list(files), "paths_data": paths}
        write(root / "conda-meta/magma-1.0-0.json", json.dumps(record))
        (root / "info/index.json").unlink()
    assert summary(run_audit(root, thorough=True)) == []
    return root


@pytest.mark.parametrize("name", [NAME, "share/notes.txt"])
def test_a_listed_file_must_be_there_at_its_size(tree, name):
    write(tree / name, (tree / name).read_bytes() + b"\0")
    assert summary(run_audit(tree)) == [("error", "files", name)]
    (tree / name).unlink()
    assert summary(run_audit(tree)) == [("error", "files", name)]


def test_a_changed_file_is_found_by_its_hash_or_else_said_to_be_unchecked(tree, cli):
    write(tree / "share/notes.txt", "NOTES")
    code, out, _ = cli("audit", tree)
    assert (code, "Not checked: the hashes of 2 files; --thorough" in out) == (0, True)
    code, out, _ = cli("audit", tree, "--thorough")
    assert (code, "SHA-256" in out, "Not checked" in out) == (1, True, False)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_library_must_be_one_even_if_the_list_agrees(tmp_path, built_for, damage):
    files = {NAME: DAMAGE[damage](built_for["gfx90a"])}
    result = run_audit(make_package(tmp_path, "magma", files=files))
    assert ("error", "elf", NAME) in summary(result)


def test_a_library_that_conda_would_not_install_fails(tmp_path, built_for):
    write(tmp_path / "info/index.json", "{}")
    write(tmp_path / "info/paths.json", '{"paths": [{"_path": "../../etc/absent"}]}')
    write(tmp_path / NAME, built_for["gfx90a"])
    assert summary(run_audit(tmp_path)) == [("error", "files", NAME)]


def test_a_file_that_holds_the_prefix_may_have_another_size(tmp_path):
    write(tmp_path / "lib/magma.pc", "prefix=/env")
    entry = {"_path": "lib/magma.pc", "size_in_bytes": 300, "sha256": "0" * 64}
    entry["sha256_in_prefix"] = hashlib.sha256(b"prefix=/env").hexdigest()
    record = {"files": ["lib/magma.pc"], "paths_data": {"paths": [entry]}}
    write(tmp_path / "conda-meta/magma-1-0.json", json.dumps(record))
    assert summary(run_audit(tmp_path, thorough=True)) == []


@pytest.mark.parametrize(("content", "passed"), [("one", True), ("two", False), (None, False)])
def test_a_wheel_is_held_against_its_record(tmp_path, content, passed):
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"one").digest()).decode().rstrip("=")
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr("a-1.dist-info/RECORD", f'"a-1.data/platlib/a,b",sha256={digest},3\r\n')
        if content:
            wheel.writestr("a-1.data/platlib/a,b", content)
    assert run_audit(tmp_path / "a.whl", thorough=True).passed == passed


def test_the_packages_of_a_channel_are_opened(tmp_path, built_for):
    folder = tmp_path / "output/linux-64"
    magma = make_package(folder, "magma", files={NAME: built_for["gfx1100"]})
    make_package(folder, "mutex")
    assert targets(run_audit(folder.parent, "gfx1100")) == ["gfx1100"]
    result = run_audit(folder.parent, "gfx942")
    assert summary(result) == [("error", "targets", f"linux-64/{magma.name}/{NAME}")]
    write(folder / "other-1-0.conda", "half a download")
    assert summary(run_audit(folder)) == [("error", "files", "other-1-0.conda")]


def test_a_channel_serves_a_gpu_if_one_build_of_each_package_does(tmp_path, built_for):
    for gpu, library in built_for.items():
        make_package(tmp_path, "magma", build=gpu, files={NAME: library})
    assert summary(run_audit(tmp_path, "gfx90a gfx1100")) == []
    make_package(tmp_path, "rocblas", files={"lib/libblas.so": built_for["gfx90a"]})
    assert (summary(run_audit(tmp_path)), targets(run_audit(tmp_path))) == ([], ["gfx90a"])
    (finding,) = run_audit(tmp_path, "gfx90a gfx1100").findings
    assert finding.file.startswith("rocblas")


def test_finding_nothing_is_a_failure(tmp_path, cli):
    (tmp_path / "lib").mkdir()
    code, out, _ = cli("audit", tmp_path / "lib")
    assert (code, "holds no library" in out) == (1, True)
    make_library(tmp_path / "lib/libhipblas.so")
    assert cli("audit", tmp_path / "lib")[0] == 0
    code, out, _ = cli("audit", tmp_path / "lib", "--arch", "gfx942")
    assert (code, "Nothing here has GPU code for gfx942" in out) == (1, True)


def test_a_changed_value_in_a_tensile_index_is_found_unasked(tmp_path):
    index = "lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat"
    files = {
        f"lib/rocblas/library/{name}": data for name, data in tensile_files(["gfx90a"]).items()
    }
    package = make_package(tmp_path, "rocblas", files=files | {index: b"\x81\xa1a\x01"})
    unpack(package, tmp_path / "tree")
    assert run_audit(tmp_path / "tree").passed
    write(tmp_path / "tree" / index, b"\x81\xa1a\x02")
    assert summary(run_audit(tmp_path / "tree")) == [("error", "files", index)]
