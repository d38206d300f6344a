"""A channel that rocforge wrote in format 1: two stable packages, and nightlies expired twice."""

import json
import shutil
from pathlib import Path

import pytest

from rocforge.channel.index import FORMAT, Section
from rocforge.channel.stores import open_store

FIRST, SECOND, THIRD = (f"a-1.dev2026010{day}-0.conda" for day in (1, 2, 3))


@pytest.fixture(autouse=True)
def old(folder):
    return Path(
        shutil.copytree(Path(__file__).parents[2] / "data/channel-format-1", folder.location)
    )


def test_it_opens_whole_and_a_change_keeps_all_of_it(folder, old, package, ok):
    store, nightly = open_store(folder.location), Section("nightly")
    before = store.read(nightly)
    assert (list(before.records), list(before.withdrawn)) == ([THIRD], [SECOND])
    assert (list(before.deleted), len(before.history)) == ([FIRST], 3)
    ok("publish", new := package("new"), "--to", folder, "--label=nightly")
    assert store.read(nightly) == before.adding({new.name: store.read(nightly).records[new.name]})
    assert (
        json.loads((old / "nightly/linux-64/repodata.json").read_text())["rocforge"]["format"]
        == FORMAT
    )
    assert "top-1.0-0.conda" in (old / "index.html").read_text()


def test_its_expired_files_get_a_whole_grace_period(folder, ok):
    ok("expire", folder)
    assert f"nightly/linux-64/{SECOND}" in folder.files()
    assert f"delete  {SECOND}" in ok("expire", folder, "--grace=0")


def test_its_history_is_undone_as_far_as_its_files_reach(folder, ok, refused):
    ok("restore", folder)
    assert folder.names() == {"base-1.0-0.conda"}
    for left in ({SECOND, THIRD}, {SECOND}):
        ok("restore", folder, "--label=nightly")
        assert folder.names("nightly") == left
    assert "no previous index" in refused("restore", folder, "--label=nightly")


def test_a_record_with_a_malformed_release_can_be_yanked(folder, old, ok):
    index = old / "linux-64/repodata.json"
    index.write_text(index.read_text().replace('"5.7"', '"6.x"'))
    ok("yank", folder, "top-1.0-0.conda", "--reason=mislabelled")
    assert folder.names() == {"base-1.0-0.conda"}
