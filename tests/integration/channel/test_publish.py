import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import zstandard

from rocforge.channel.folder import add_to_folder
from rocforge.channel.index import Section
from rocforge.channel.stores import open_store
from rocforge.channel.stores.disk import Disk
from rocforge.files import sha256_of
from rocforge.output import Finding
from rocforge.verify.report import Outcome, report_path
from support import packages as made
from support.packages import change_report, make_package


def names(packages):
    return {package.name for package in packages}


def test_an_output_folder_is_published_once(channel, stack, ok, tmp_path):
    packages = list(stack().values())
    add_to_folder(tmp_path / "output", packages)
    out = ok("publish", tmp_path / "output", "--to", channel)
    assert out.splitlines() == [str(channel), *(f"  add     {n}" for n in sorted(names(packages)))]
    stored = channel.files()
    assert {key for key in stored if "shards" not in key} == {
        "rocforge-log.jsonl",
        *("rocforge.json", "index.html", "noarch/repodata.json", "linux-64/repodata.json"),
        *(f"linux-64/{name}{end}" for name in names(packages) for end in ("", ".report.json")),
    }
    assert ok("publish", tmp_path / "output", "--to", channel) == "Nothing to do.\n"
    assert channel.files() == stored


def test_a_name_never_gets_other_bytes(channel, package, ok, refused):
    ok("publish", package("a", build="h1a2b3c4d_0"), "--to", channel)
    stored = channel.files()
    other = package("a", build="h1a2b3c4d_0", files={"x": "other"})
    error = refused("publish", package("b"), other, "--to", channel)
    assert f"{other.name} was already published" in error
    assert "--build-number" in error
    assert channel.files() == stored


def test_nor_does_a_name_that_was_withdrawn(channel, package, ok, refused):
    ok("publish", package("a"), "--to", channel)
    ok("restore", channel)
    assert "other bytes" in refused("publish", package("a", files={"x": "2"}), "--to", channel)
    assert channel.names() == set()
    ok("publish", package("a"), "--to", channel)
    assert channel.names() == {"a-1.0-0.conda"}


@pytest.mark.parametrize("suffix", ["", ".report.json"])
def test_a_file_that_went_missing_is_put_back(channel, package, ok, suffix):
    ok("publish", source := package("a"), "--to", channel)
    open_store(channel.location).blobs.delete(key := f"linux-64/{source.name}{suffix}")
    assert f"repair  {source.name}" in ok("publish", source, "--to", channel, "--dry-run")
    assert key not in channel.files()
    assert f"repair  {source.name}" in ok("publish", source, "--to", channel)
    assert key in channel.files()


def test_promotion_puts_a_missing_file_back_too(folder, package, ok):
    ok("publish", source := package("a"), "--to", folder, "--label=nightly")
    ok("promote", folder, "a")
    (stored := Path(folder.location, "linux-64", source.name)).unlink()
    (section,) = json.loads(ok("promote", folder, "a", "--json"))["sections"]
    assert (section["repaired"], stored.read_bytes()) == ([source.name], source.read_bytes())


def test_a_damaged_file_is_not_called_published(folder, package, ok, refused):
    ok("publish", source := package("a"), "--to", folder)
    Path(folder.location, "linux-64", source.name).write_bytes(b"cut short")
    assert "Delete that file" in refused("publish", source, "--to", folder)


def test_another_compressors_copy_counts_as_published(channel, package, ok, monkeypatch):
    ok("publish", mutex := package("rocm-gfx", rocm=None), "--to", channel)
    original, compress = sha256_of(mutex), zstandard.compress
    monkeypatch.setattr(made, "zstandard", Mock(compress=lambda data, _: compress(data, 19)))
    mutex = package("rocm-gfx", rocm=None)
    assert sha256_of(mutex) != original
    top = package("a", depends=["rocm-gfx"])
    for label in ("stable", "nightly"):
        ok("publish", mutex, top, "--to", channel, "--label", label)
        store = open_store(channel.location)
        assert store.read(Section(label)).sha256_of(mutex.name) == original
    assert store.blobs.sha256(f"nightly/linux-64/{mutex.name}") == original


def test_a_metapackage_with_other_content_gets_advice_that_can_work(folder, package, ok, refused):
    ok("publish", package("rocm-gfx", rocm=None), "--to", folder)
    error = refused("publish", package("rocm-gfx", rocm=None, constrains=["b"]), "--to", folder)
    assert "--channel" in error
    assert "--build-number" not in error


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"passed": true', '"passed": false'),
        ('"status": "passed"', '"status": "FAILED"'),
        ('"findings": []', '"findings": [{"check":"","severity":"ERROR","file":"","message":""}]'),
        ('"5.7"', '"6.x"'),
    ],
)
def test_an_edited_report_is_refused_before_anything_changes(folder, package, refused, old, new):
    report = report_path(bad := package("bad"))
    report.write_text(report.read_text().replace(old, new))
    assert report.name in refused("publish", package("good"), bad, "--to", folder, code=2)
    assert not Path(folder.location).exists()


def test_rewriting_the_source_does_not_change_the_channel(folder, package, ok):
    source = package("a")
    content = source.read_bytes()
    ok("publish", source, "--to", folder)
    source.write_bytes(b"overwritten in place")
    assert Path(folder.location, "linux-64", source.name).read_bytes() == content


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (None, "has no report"),
        ({"sha256": "0" * 64}, "not the file that its report is about"),
        ({"findings": (Finding("rpath", "error", "lib/a.so", "absolute"),)}, "lib/a.so: absolute"),
        ({"outcomes": (Outcome("load", "failed", ""), Outcome("b", "passed", ""))}, "test (load)"),
        ({"outcomes": (Outcome("gpu", "skipped", ""),)}, "no check ran"),
        ({"profile": "quick"}, "--allow-quick"),
    ],
)
def test_one_unproven_package_stops_them_all(folder, package, refused, report, message):
    bad = change_report(package("bad"), **report) if report else package("bad", report=False)
    assert message in refused("publish", package("good"), bad, "--to", folder)
    assert not Path(folder.location).exists()


def test_a_quick_build_goes_when_asked(folder, package, ok, refused):
    quick = package("a", build="rocm57_gfx90a_quick_h1a2b3c4d_0")
    assert "is a quick build" in refused("publish", quick, "--to", folder)
    ok("publish", quick, "--to", folder, "--allow-quick")
    assert folder.names() == {quick.name}


def test_noarch_is_refused_because_it_would_take_a_second_write(folder, package, refused):
    pure = package("a", subdir="noarch", noarch="generic")
    assert "is noarch" in refused("publish", pure, "--to", folder)


def test_pytorch_waits_for_magma(channel, stack, ok, refused):
    packages = stack()
    pytorch, magma = packages.pop("pytorch"), packages.pop("magma")
    ok("publish", *packages.values(), "--to", channel)
    stored = channel.files()
    error = refused("publish", pytorch, "--to", channel)
    assert f"{pytorch.name} would not install" in error
    assert "magma-rocm5.7" in error
    assert channel.files() == stored
    ok("publish", pytorch, magma, "--to", channel)


def test_a_dry_run_shows_the_change_and_writes_nothing(channel, package, ok):
    out = ok("publish", package("a"), "--to", channel, "--dry-run", "--json")
    section = {"address": str(channel), "label": "stable", "rocm": None}
    change = {"added": ["a-1.0-0.conda"], "removed": [], "deleted": []}
    assert json.loads(out) == {"dry_run": True, "sections": [section | change]}
    assert channel.files() == {}


def test_a_nightly_does_not_become_stable_by_accident(folder, package, ok, refused):
    nightly = package("a", "1.0.dev20260101")
    assert "--label nightly" in refused("publish", nightly, "--to", folder)
    ok("publish", nightly, "--to", folder, "--label", " Nightly")
    assert (folder.names(), folder.names("nightly")) == (set(), {nightly.name})


def test_each_release_gets_a_subfolder_with_the_shared_packages(channel, stack, ok):
    old, new = stack("5.7"), stack("6.4")
    ok("publish", *old.values(), "--to", channel, "--per-release")
    # The layout is remembered, and the mutex and selector follow without being named.
    ok("publish", new["release"], new["magma"], new["pytorch"], "--to", channel)
    assert channel.names(rocm="5.7") == names(old.values())
    assert channel.names(rocm="6.4") == names(new.values())
    assert "rocm6.4/noarch/repodata.json" in channel.files()
    assert channel.names() == set()


def test_shared_packages_by_themselves_reach_every_release(folder, package, ok, refused):
    mutex = package("rocm-gfx", rocm=None)
    assert "has none yet" in refused("publish", mutex, "--to", folder, "--per-release", code=2)
    ok("publish", package("a"), package("b", rocm="6.4"), "--to", folder, "--per-release")
    ok("publish", mutex, "--to", folder)
    assert mutex.name in folder.names(rocm="5.7") & folder.names(rocm="6.4")


def test_a_refusal_for_one_release_leaves_the_others_alone(folder, package, refused):
    broken = package("b", rocm="6.4", depends=["absent"])
    refused("publish", package("a"), broken, "--to", folder, "--per-release")
    assert folder.files() == {}


def test_a_flat_channel_stays_flat(folder, package, ok, refused):
    ok("publish", package("a"), "--to", folder)
    error = refused("publish", package("b"), "--to", folder, "--per-release", code=2)
    assert "keeps all releases together" in error


def test_another_indexers_channel_is_adopted_without_stale_variants(folder, package, ok):
    root = Path(folder.location)
    add_to_folder(root, [package("theirs", report=False)])
    (root / "linux-64/repodata.json.zst").write_bytes(b"would hide the new package")
    ok("publish", package("ours", depends=["theirs"]), "--to", folder)
    assert folder.names() == {"theirs-1.0-0.conda", "ours-1.0-0.conda"}
    assert not (root / "linux-64/repodata.json.zst").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("linux-64/repodata.json", '{"packages.conda": {"a', "not a readable index"),
        ("linux-64/repodata.json", "[]", "not a readable index"),
        ("linux-64/repodata.json", '{"packages": {"../a.conda": {}}}', "not a readable index"),
        (
            "linux-64/repodata.json",
            '{"packages": {}, "rocforge": {"format": 99}}',
            "newer rocforge",
        ),
        ("rocforge.json", '{"format": 2}', "newer rocforge"),
        ("rocforge.json", "<html>", "not a channel's layout"),
    ],
)
def test_what_cannot_be_understood_is_left_alone(folder, package, refused, file, content, message):
    path = Path(folder.location, file)
    path.parent.mkdir(parents=True)
    path.write_text(content)
    assert message in refused("publish", package("a"), "--to", folder)
    assert (list(folder.files()), path.read_text()) == ([file], content)


def test_adding_to_a_thousand_reads_none_of_them(folder, package, ok, monkeypatch):
    root = Path(folder.location)
    add_to_folder(root, [])
    record = {"name": "p", "build": "0", "build_number": 0}
    records = {f"p-{n}-0.conda": {"version": str(n), **record} for n in range(1000)}
    for name in records:
        (root / "linux-64" / name).symlink_to("unreadable")
        report_path(root / "linux-64" / name).symlink_to("unreadable")
    (root / "linux-64/repodata.json").write_text(json.dumps({"packages.conda": records}))
    read, original = set(), Disk.read
    monkeypatch.setattr(Disk, "read", lambda disk, key: read.add(key) or original(disk, key))
    ok("publish", package("new", depends=["p 7"]), "--to", folder)
    assert folder.names() == {*records, "new-1.0-0.conda"}
    assert not [key for key in read if key.startswith("linux-64/p")]


def test_the_next_publisher_clears_what_a_killed_one_left(folder, package, ok):
    ok("publish", package("a"), "--to", folder)
    killed_while_copying = (
        "import os, sys; from rocforge.channel.stores.disk import Disk, Path\n"
        "os.fsync = lambda _: os._exit(0)\n"
        "Disk(Path(sys.argv[1])).write('linux-64/b-1.0-0.conda', b'half', None)"
    )
    subprocess.run([sys.executable, "-c", killed_while_copying, folder.location], check=True)
    assert list(Path(folder.location).rglob("*.partial"))
    ok("publish", package("c"), "--to", folder)
    assert not list(Path(folder.location).rglob("*.partial"))


@pytest.mark.parametrize("where", ["payload", "metadata", "report"])
def test_a_package_that_holds_a_credential_is_refused(folder, package, refused, monkeypatch, where):
    secret = "dummy/secret+for0this1test"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    leaky = {
        # Across the boundary between two blocks of the search.
        "payload": lambda: package("a", files={"log": "x" * ((1 << 20) - 8) + secret}),
        "metadata": lambda: package("a", about={"env_vars": {"KEY": secret}}),
        "report": lambda: change_report(package("a"), outcomes=(Outcome("a", "passed", secret),)),
    }[where]()
    error = refused("publish", leaky, "--to", folder)
    assert "AWS_SECRET_ACCESS_KEY" in error
    assert secret not in error


def test_what_a_shell_glob_sweeps_up_is_understood(folder, package, ok, tmp_path):
    add_to_folder(tmp_path / "my output", [package("a")])
    ok("publish", *tmp_path.glob("my output/linux-64/*"), package("a"), "--to", f"{folder.url}/")
    assert folder.names() == {"a-1.0-0.conda"}


def test_bad_arguments_are_explained(folder, package, refused, tmp_path):
    good = package("a")
    renamed = shutil.copy(good, tmp_path / "b-1.0-0.conda")
    twin = make_package(tmp_path / "twin", "a", files={"x": "other"})
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([tmp_path / "absent.conda", "--to", folder], "does not exist"),
        ([tmp_path / "empty", "--to", folder], "holds no packages"),
        ([renamed, "--to", folder], "holds the package 'a-1.0-0'"),
        ([good, twin, "--to", folder], "Name only one"),
        ([good, "--to", ""], "No channel was named"),
        ([good, "--to", good / "sub"], "is not a folder"),
        ([good, "--to", "ftp://user:hunter2@127.0.0.1/x"], "'ftp://***@127.0.0.1/x' is not"),
        ([good, "--to", "s3://key:hunter2@bucket"], "must not hold credentials"),
        ([good, "--to", "s3://"], "s3://BUCKET/PREFIX"),
        ([good, "--to", "anaconda://acme/label/x"], "--label"),
        ([good, "--to", folder, "--label", "beta"], "stable or nightly"),
    ]:
        error = refused("publish", *arguments, code=2)
        assert message in error
        assert "hunter2" not in error
