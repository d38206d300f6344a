"""Sources that are not one address: one with submodules, and those from a package index."""

import shutil
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocforge.address import Address
from rocforge.catalog.model import Source, Submodule
from rocforge.errors import MachineError
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.sources.obtain import fetch_wheels, obtain_source
from rocforge.system.download import WrongHashError, fetch
from support.http_server import serve


@pytest.fixture
def own_cache(tmp_path):
    return Settings(tmp_path / "cache", tmp_path / "scratch")


@pytest.fixture
def downloaded(tmp_path, own_cache):
    """Put an archive into the cache, as if Debian had served it, and return its hash."""

    def archive(name, file):
        (path := tmp_path / name / file).parent.mkdir(parents=True)
        path.write_text(name)
        packed = Path(shutil.make_archive(tmp_path / name, "gztar", tmp_path, name))
        return sha256_of(fetch(Address(packed.as_uri()), sha256_of(packed), own_cache, Progress()))

    return archive


def test_each_submodule_fills_its_folder_and_another_makes_another_tree(downloaded, own_cache):
    where = {"suite": "trixie", "package": "torch", "file": "*"}
    source = Source("1", debian=where, sha256=downloaded("torch", "third_party/README"))
    trees = []
    for name in ("gloo-1", "gloo-2"):
        gloo = {"third_party/gloo": Submodule("trixie", "gloo", downloaded(name, "gloo.h"))}
        found = obtain_source(replace(source, submodules=gloo), None, own_cache, Progress())
        trees.append(Path(found.path, "third_party"))
    assert [(tree / "gloo/gloo.h").read_text() for tree in trees] == ["gloo-1", "gloo-2"]
    assert (trees[0] / "README").read_text() == "torch"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with wheels for two Pythons, in a folder that pip takes for its index."""
    (index := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    hashes = {}
    for python in ("3.9", "3.13"):
        tag = "cp{0}-cp{0}-manylinux2014_x86_64".format(python.replace(".", ""))
        with zipfile.ZipFile(wheel := index / f"demo-1.0-{tag}.whl", "w") as archive:
            archive.writestr("demo-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            archive.writestr(
                "demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
            )
        hashes[python] = sha256_of(wheel)
    return Source("1.0", pypi="demo", wheels=hashes)


def test_a_folder_of_wheels_has_those_of_the_pythons_asked_for(project, own_cache, tmp_path):
    def tags(*pythons):
        folder = fetch_wheels(project, pythons, own_cache, Progress())
        return sorted(wheel.name.split("-")[2] for wheel in folder.iterdir())

    assert tags("3.9", "3.13") == ["cp313", "cp39"]
    shutil.rmtree(tmp_path / "index")
    assert tags("3.9") == ["cp39"]


def test_a_wheel_with_another_hash_is_refused(project, own_cache):
    with pytest.raises(MachineError, match=r"Could not fetch PyPI's wheel of demo 1\.0: .*HASHES"):
        fetch_wheels(replace(project, wheels={"3.9": "0" * 64}), ["3.9"], own_cache, Progress())


def test_a_source_archive_comes_from_pips_index_and_is_never_run(tmp_path, own_cache, monkeypatch):
    (tmp_path / "setup.py").write_text("import torch")
    archive = Path(shutil.make_archive(tmp_path / "my_demo-1.0", "gztar", tmp_path, "setup.py"))
    (page := tmp_path / "simple/my-demo/index.html").parent.mkdir(parents=True)
    names = ("my_demo-1.0.post1.tar.gz", "my_demo-1.0-py3-none-any.whl", archive.name)
    page.write_text("".join(f'<a href="../../{name}#sha256=0">{name}</a>' for name in names))
    source = Source("1.0", pypi="My_Demo", sha256=sha256_of(archive))

    def obtained(source):
        return Path(obtain_source(source, None, own_cache, Progress()).path)

    with serve(tmp_path) as server:
        server.login = "me:marked-password"
        index = server.url.replace("://", f"://{server.login}@")
        monkeypatch.setenv("PIP_INDEX_URL", f"{index}/simple")
        assert obtained(source).read_bytes() == archive.read_bytes()
        with pytest.raises(WrongHashError):
            obtained(replace(source, sha256="0" * 64))
        with pytest.raises(MachineError, match=r"//\*\*\*@.* does not list PyPI's source archive"):
            obtained(replace(source, version="2.0", sha256="0" * 64))
    assert obtained(source).name == archive.name
    assert "marked-password" not in (own_cache.cache / "logs/source-My_Demo.log").read_text()
