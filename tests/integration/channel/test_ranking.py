"""Publishing refuses a build that solvers would rank wrongly."""

import pytest


@pytest.fixture
def build(package):
    def make(digest, number, variant="gfx90a", version="1.0", **fields):
        string = f"rocm57_{variant}_h{digest * 8}_{number}"
        return package("a", version, string, build_number=number, **fields)

    return make


def test_a_rebuild_needs_a_higher_number(folder, build, ok, refused):
    ok("publish", old := build("a", 1), "--to", folder)
    for number in (0, 1):
        error = refused("publish", old, build("b", number), "--to", folder)
        assert f"would not outrank {old.name}" in error
    # A folder that still holds the attempt with the lower number does no harm.
    ok("publish", old, build("b", 1), fix := build("b", 2), "--to", folder)
    assert folder.names() == {old.name, fix.name}


def test_two_new_builds_may_not_tie_either(folder, build, refused):
    assert "would not outrank" in refused("publish", build("a", 0), build("b", 0), "--to", folder)


def test_a_yanked_build_must_be_outranked_too(folder, build, ok, refused):
    ok("publish", old := build("a", 0), "--to", folder)
    ok("yank", folder, old.name, "--reason=broken")
    assert "would not outrank" in refused("publish", build("b", 0), "--to", folder)


def test_other_variants_and_versions_are_no_rivals(folder, build, package, ok):
    ok("publish", build("a", 5), "--to", folder)
    others = [build("b", 0, "gfx1100"), build("b", 0, "gfx90a_py312"), build("b", 0, version="1.1")]
    others += [build("b", 0, depends=["rocforge-release 5.7 amd"])]
    ok("publish", *others, package("rocforge-release", "5.7", "amd"), "--to", folder)


def test_only_one_days_nightlies_may_tie(folder, build, ok, cli, refused):
    nightly, day = ("--to", folder, "--label=nightly"), "1.dev20260101"
    ok("publish", build("a", 1), build("a", 1, version=day), *nightly)
    ok("promote", folder, "a")
    assert "would not outrank" in refused("publish", build("b", 1), *nightly)
    code, _, err = cli("publish", tie := build("b", 1, version=day), *nightly)
    assert (code, "ties with" in err) == (0, True)
    assert "would not outrank" in refused("promote", folder, tie.name)
    assert "would not outrank" in refused("publish", build("c", 0, version=day), *nightly)


def test_a_changed_doctor_is_taken_with_no_number_raised(folder, package, ok):
    doctors = [package("rocforge-doctor", build=f"h{digit * 8}_0", rocm=None) for digit in "ab"]
    for doctor in doctors:
        ok("publish", doctor, "--to", folder)
    assert folder.names() == {doctor.name for doctor in doctors}
    ok("verify", folder)


def test_a_release_build_always_outranks_a_quick_one(folder, build, ok, refused):
    to = ("--to", folder, "--allow-quick")
    ok("publish", build("a", 1, "gfx90a_quick"), *to)
    assert "would not outrank" in refused("publish", build("b", 1), *to)
    ok("publish", build("b", 10), *to)
    ok("publish", build("c", 2, "gfx90a_quick"), *to)
    assert "would displace" in refused("publish", build("d", 10, "gfx90a_quick"), *to)
