"""Promotion, expiry and restoring."""

import json

import pytest

from rocforge.channel.index import CHANGES_KEPT, Index, Section
from rocforge.channel.series import series_of
from rocforge.channel.transaction import Transaction
from support.packages import change_report


def night(day):
    return f"2.9.0.dev202601{day:02}"


def test_promotion_brings_the_newest_with_all_that_it_needs(channel, stack, package, ok):
    old, new = stack(pytorch=night(1)), stack(pytorch=night(2))
    everything = [*new.values(), old["pytorch"], package("unrelated")]
    ok("publish", *everything, "--to", channel, "--label", "nightly", "--per-release")
    ok("promote", channel, "PyTorch")
    assert channel.names(rocm="5.7") == {path.name for path in new.values()}
    assert channel.names("nightly", "5.7") == {path.name for path in everything}
    assert f"rocm5.7/linux-64/{new['magma'].name}.report.json" in channel.files()
    assert ok("promote", channel, "pytorch") == "Nothing to do.\n"


def test_what_to_promote_is_written_as_for_conda(folder, stack, ok, refused):
    old, new, other = stack(pytorch=night(1)), stack(pytorch=night(2)), stack("6.4")
    ok("publish", *old.values(), *new.values(), *other.values(), "--to", folder, "--label=nightly")

    def chosen(*words):
        (section,) = json.loads(ok("promote", folder, *words, "--dry-run", "--json"))["sections"]
        return {name for name in section["added"] if name.startswith("pytorch")}

    assert chosen(f"pytorch=={night(1)}") == chosen(old["pytorch"]) == {old["pytorch"].name}
    assert chosen("pytorch=2.9") == {new["pytorch"].name}
    assert chosen("pytorch=*=rocm64*") == chosen("py*", "--rocm", "64") == {other["pytorch"].name}
    assert "No nightly matches pytorch=3" in refused("promote", folder, "pytorch=3", code=2)
    assert folder.names() == set()


def test_promotion_adds_no_dependency_that_stable_can_supply(folder, package, ok):
    ok("publish", package("base", "1"), "--to", folder)
    top = package("top", night(1), depends=["base"])
    ok("publish", top, package("base", night(1)), "--to", folder, "--label", "nightly")
    ok("promote", folder, "top")
    assert folder.names() == {"base-1-0.conda", top.name}


def test_a_quick_dependency_is_not_promoted_unasked(folder, stack, ok, refused):
    packages = stack()
    change_report(packages["magma"], profile="quick")
    ok("publish", *packages.values(), "--to", folder, "--label", "nightly", "--allow-quick")
    assert f"{packages['magma'].name} is a quick build" in refused("promote", folder, "pytorch")
    assert folder.names() == set()


def test_expiry_leaves_the_index_first_and_the_disk_later(channel, package, ok, refused):
    builds = [package("a", night(day), f"gfx90a_h{day:08x}_0") for day in (1, 2, 3)]
    rare = package("a", night(1), "gfx1100_h1a2b3c4d_0")
    ok("publish", *builds, rare, "--to", channel, "--label", "nightly")
    oldest = f"nightly/linux-64/{builds[0].name}"

    assert f"remove  {builds[0].name}" in ok("expire", channel, "--keep", 2)
    assert channel.names("nightly") == {builds[1].name, builds[2].name, rare.name}
    assert oldest in channel.files()
    ok("restore", channel, "--label", "nightly")
    assert builds[0].name in channel.names("nightly")

    ok("expire", channel, "--keep", 2)
    assert ok("expire", channel, "--keep", 2) == "Nothing to do.\n"
    assert oldest in channel.files()
    assert f"delete  {builds[0].name}" in ok("expire", channel, "--keep", 2, "--grace", 0)
    assert not [key for key in channel.files() if key.startswith(oldest)]
    assert ok("publish", *builds, "--to", channel, "--label", "nightly") == "Nothing to do.\n"
    impostor = package("a", night(1), "gfx90a_h00000001_0", files={"x": "other"})
    assert "other bytes" in refused("publish", impostor, "--to", channel, "--label", "nightly")


def test_expiry_keeps_what_the_rest_need_and_spares_stable(folder, stack, ok, refused):
    nights = [stack(magma=night(day), pytorch=night(day)) for day in (1, 2, 3)]
    del nights[2]["pytorch"]
    packages = {path for built in nights for path in built.values()}
    for label in ("stable", "nightly"):
        ok("publish", *packages, "--to", folder, "--label", label)
    ok("expire", folder, "--keep", 1)
    gone = folder.names() - folder.names("nightly")
    assert gone == {nights[0]["magma"].name, nights[0]["pytorch"].name}
    assert "at least 1" in refused("expire", folder, "--keep", 0, code=2)


def test_a_series_is_one_variant_through_time():
    builds = [
        ("2.10.0.dev20260102", "rocm64_gfx906_py312_h0000000a_0", 1),
        ("2.9.0.dev20260101", "rocm64_gfx906_py312_h0000000b_0", 9),
        ("2.9.0.dev20260101", "rocm64_gfx908_py312_h0000000b_0", 1),
        ("2.9.0.dev20260101", "rocm64_gfx906_py313_h0000000b_0", 1),
        ("6.4", "rocm64_h0000000a_0", 2),
        ("6.4", "rocm64_h0000000b_0", 1),
        ("5.7", "rocm64_h0000000b_0", 1),
    ]
    records = {
        str(n): {"name": "a", "version": version, "build": build, "timestamp": timestamp}
        for n, (version, build, timestamp) in enumerate(builds)
    }
    assert sorted(series_of(records)) == [["0", "1"], ["2"], ["3"], ["4", "5"], ["6"]]


def test_restoring_walks_back_one_change_at_a_time(channel, package, ok, refused):
    ok("publish", package("a"), "--to", channel)
    ok("publish", package("b"), package("c"), "--to", channel)
    assert "remove  b-1.0-0.conda" in ok("restore", channel, "--dry-run")
    assert len(channel.names()) == 3
    ok("restore", channel)
    assert channel.names() == {"a-1.0-0.conda"}
    ok("restore", channel)
    assert "no previous index" in refused("restore", channel)


def test_restoring_names_one_release(folder, package, ok, refused):
    ok("publish", package("a"), package("b", rocm="6.4"), "--to", folder, "--per-release")
    assert "--rocm" in refused("restore", folder, code=2)
    ok("restore", folder, "--rocm", "6.4.3")
    assert (folder.names(rocm="5.7"), folder.names(rocm="6.4")) == ({"a-1.0-0.conda"}, set())


def test_restoring_never_undoes_a_change_that_it_did_not_see(folder, package, ok, refused):
    ok("publish", package("a"), "--to", folder)
    original = Transaction._commit
    with pytest.MonkeyPatch.context() as patch:

        def overtaken(*arguments):
            patch.undo()
            ok("publish", package("b"), "--to", folder)
            return original(*arguments)

        patch.setattr(Transaction, "_commit", overtaken)
        assert "changed meanwhile" in refused("restore", folder)
    assert len(folder.names()) == 2


def test_history_is_bounded_and_never_leads_to_a_deleted_file():
    index = Index(Section())
    for n in range(CHANGES_KEPT + 5):
        index = index.adding({f"p{n}-1-0.conda": {"name": f"p{n}", "version": "1", "build": "0"}})
    assert len(index.history) == CHANGES_KEPT
    index = index.expiring(["p0-1-0.conda"], 1).expiring(["p1-1-0.conda"], 2).deleting(expired_by=1)
    assert Index.from_repodata(Section(), index.to_repodata(), "", "") == index
    index = index.undoing().settled()
    assert {"p0-1-0.conda", "p1-1-0.conda"} & index.records.keys() == {"p1-1-0.conda"}
    assert not index.history
