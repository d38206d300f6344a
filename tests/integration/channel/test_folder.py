import errno
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rocforge.channel import folder
from rocforge.channel.folder import add_to_folder
from rocforge.errors import InputError
from rocforge.files import sha256_of
from rocforge.verify.report import read_report, report_path
from support.packages import change_report, make_package


def indexed(channel, subdir="linux-64"):
    return json.loads((channel / subdir / "repodata.json").read_text())["packages.conda"]


def test_an_empty_folder_is_a_channel(tmp_path):
    add_to_folder(tmp_path / "out", [])
    assert indexed(tmp_path / "out") == indexed(tmp_path / "out", "noarch") == {}


def test_packages_and_reports_land_in_their_subdirs(tmp_path):
    native = make_package(tmp_path, "a")
    pure = make_package(tmp_path, "b", subdir="noarch", noarch="generic")
    out = tmp_path / "out"
    add_to_folder(out, [native, pure])
    assert indexed(out)[native.name]["sha256"] == sha256_of(native)
    assert list(indexed(out, "noarch")) == [pure.name]
    assert (out / "linux-64" / native.name).samefile(native)
    assert read_report(out / "linux-64" / native.name) == read_report(native)


@pytest.mark.parametrize("links", [True, False])
def test_adding_again_reads_no_package_but_takes_a_newer_report(tmp_path, monkeypatch, links):
    def across_devices(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", across_devices)
    package, out = make_package(tmp_path, "a"), tmp_path / "out"
    add_to_folder(out, [package])
    monkeypatch.delattr(folder, "read_record")
    add_to_folder(out, [change_report(package, profile="quick")])
    assert read_report(out / "linux-64" / package.name).profile == "quick"


def test_a_rebuild_replaces_the_package_and_drops_its_old_report(tmp_path):
    out = tmp_path / "out"
    add_to_folder(out, [make_package(tmp_path / "1", "a")])
    rebuilt = make_package(tmp_path / "2", "a", files={"x": "other"}, report=False)
    add_to_folder(out, [rebuilt])
    placed = out / "linux-64" / rebuilt.name
    assert indexed(out)[rebuilt.name]["sha256"] == sha256_of(placed) == sha256_of(rebuilt)
    assert not report_path(placed).exists()


def test_the_index_follows_what_people_do_to_the_folder(tmp_path):
    out = tmp_path / "out"
    kept, deleted = make_package(tmp_path, "a"), make_package(tmp_path, "b")
    add_to_folder(out, [kept, deleted])
    (out / "linux-64" / deleted.name).unlink()
    (out / "linux-64/repodata.json.zst").write_bytes(b"left by another indexer")
    (out / "noarch/repodata.json").write_text("{")
    add_to_folder(out, [])
    assert list(indexed(out)) == [kept.name]
    assert indexed(out, "noarch") == {}
    assert not (out / "linux-64/repodata.json.zst").exists()


def test_one_bad_package_adds_nothing(tmp_path):
    bad = tmp_path / "b-1-0.conda"
    bad.write_text("not a zip")
    with pytest.raises(InputError, match="not a conda package"):
        add_to_folder(tmp_path / "out", [make_package(tmp_path, "a"), bad])
    assert not list(tmp_path.glob("out/*/*.conda"))


def test_a_damaged_bystander_is_named_and_left_out(tmp_path, capfd):
    add_to_folder(out := tmp_path / "out", [])
    (damaged := out / "linux-64/other-1-0.conda").write_text("half a download")
    package = make_package(tmp_path, "a")
    assert list(add_to_folder(out, [package])) == list(indexed(out)) == [package.name]
    assert damaged.name in capfd.readouterr().err
    assert damaged.read_text() == "half a download"


@pytest.mark.parametrize("inside", ["", "nightly", "rocm5.7", "nightly/rocm6.4", "../link"])
def test_a_published_channel_is_not_indexed_again(tmp_path, package, ok, inside):
    ok("publish", package("a"), "--to", root := tmp_path / "channel", "--per-release")
    (tmp_path / "link").symlink_to(root / "rocm5.7")
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    with pytest.raises(InputError, match="is a published channel"):
        add_to_folder(root / inside, [package("b")])
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before
    assert list(add_to_folder(root / "work", [package("b")])) == ["b-1.0-0.conda"]


def test_a_build_into_a_published_channel_is_refused_at_once(folder, package, ok, refused):
    ok("publish", package("a"), "--to", folder)
    before = folder.files()
    assert "is a published channel" in refused("build", "magma", "--rocm=5.4", "-o", folder, code=2)
    assert folder.files() == before


def test_writers_at_once_lose_nothing(tmp_path):
    packages = [make_package(tmp_path, f"p{n}") for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda package: add_to_folder(tmp_path / "out", [package]), packages))
    assert set(indexed(tmp_path / "out")) == {package.name for package in packages}


def test_importing_it_loads_nothing_heavy():
    code = "import sys, rocforge.channel.folder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"boto3", "rattler", "jinja2", "requests"} & set(loaded)
