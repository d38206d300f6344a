import re
from pathlib import Path

import pytest

from rocforge.catalog.model import Origin, Supplier
from rocforge.catalog.support import support_markdown
from rocforge.catalog.table import load_table
from rocforge.catalog.targets import PROCESSORS
from rocforge.errors import InputError
from rocforge.resources import DATA
from support.plans import RELEASES, plan_of


def rules(plan):
    return {rule.name for rule in plan.rules_for("magma")}


def test_the_table_runs_from_5_1_to_7_2():
    assert " ".join(RELEASES) == "5.1 5.2 5.3 5.4 5.5 5.6 5.7 6.0 6.1 6.2 6.3 6.4 7.0 7.1 7.2"


def test_every_rule_has_its_own_name_and_a_reason_and_sets_known_facts():
    table = load_table()
    assert len({rule.name for rule in table.rules}) == len(table.rules)
    for rule in table.rules:
        assert rule.reason.endswith(".")
        assert rule.set
        assert set(rule.set) <= set(table.facts), rule.name


@pytest.mark.parametrize("rocm", RELEASES)
def test_magma_is_pinned_by_a_hash_or_a_commit(rocm):
    source = plan_of(rocm).source_of("magma")
    assert re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{40}", source.sha256 or source.commit)


@pytest.mark.parametrize(
    ("rocm", "os", "present", "absent"),
    [
        ("5.1", "centos7", {"libtinfo5", "lib64", "system-lib64"}, {"libtinfo6", "python"}),
        ("5.2", None, {"libtinfo5", "amdgpu-22.20", "amd-single-suite"}, {"lib64"}),
        ("5.3", None, {"libtinfo6", "python", "amdgpu-target-flag"}, {"libtinfo5"}),
        ("5.4", "CentOS 7", {"libtinfo5", "python"}, {"libtinfo6", "lib64", "multiarch"}),
        ("5.5", "almalinux8", {"libtinfo6", "libdrm"}, {"amdgpu-target-flag"}),
        ("7.0.0rc1", None, {"amdgpu-30.10"}, {"amdgpu-30.20"}),
    ],
)
def test_which_rules_apply(rocm, os, present, absent):
    applied = rules(plan_of(rocm, os=os))
    assert present <= applied
    assert not absent & applied


@pytest.mark.parametrize(
    ("rocm", "choices", "supplier"),
    [
        ("5.7", {}, Supplier.DEBIAN),
        ("6.4", {}, Supplier.DEBIAN),
        ("5.4", {}, Supplier.AMD),
        ("5.4", {"installed": ["5.7.1"]}, Supplier.AMD),
        ("5.7", {"installed": ["5.7.0"]}, Supplier.LOCAL),
        ("5.7", {"os": "ubuntu22.04"}, Supplier.AMD),
        ("5.7", {"os": "centos7"}, Supplier.LOCAL),
        ("5.7", {"installed": ["5.7.1"], "supplier": Supplier.DEBIAN}, Supplier.DEBIAN),
    ],
)
def test_default_supplier(rocm, choices, supplier):
    assert plan_of(rocm, **choices).supplier is supplier


def test_an_installed_rocm_keeps_its_own_patch_version():
    assert str(plan_of("5.4", installed=["5.4.3"]).rocm) == "5.4.3"
    assert str(plan_of("5.4.1", installed=["5.4.3", "5.4.1"]).rocm) == "5.4.1"


def test_debians_glibc_floor_is_stated():
    assert plan_of("5.7").glibc == "2.38"
    assert plan_of("5.4", os="centos7").glibc == "2.17"


@pytest.mark.parametrize(
    ("rocm", "choices", "complaint"),
    [
        ("4.5", {}, "not a known release"),
        ("5.4", {"supplier": Supplier.DEBIAN}, "only 5.7 and 6.4"),
        ("5.7", {"supplier": Supplier.DEBIAN, "os": "centos7"}, "Leave out --os"),
        ("5.4", {"arch": "gfx1200"}, "no code for gfx1200"),
        ("5.7", {"origin": Origin.BINARY}, "no magma to repackage"),
        ("6.4", {"origin": Origin.BINARY, "patches": (Path("a"),)}, "takes no source or patch"),
        ("5.4", {"os": "beos"}, "not a known system"),
        ("7.2", {"arch": " ".join(PROCESSORS), "installed": ["7.2"]}, "2 GiB.*compression.*Split"),
    ],
)
def test_impossible_requests(rocm, choices, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_of(rocm, **choices)


def test_sets_are_all_targets_and_then_each_processor():
    plan = plan_of("5.7", arch="gfx1100 gfx90a:xnack+ gfx90a:xnack-")
    assert [" ".join(map(str, targets)) for targets in plan.target_sets] == [
        "gfx90a:xnack+ gfx90a:xnack- gfx1100",
        "gfx90a:xnack+ gfx90a:xnack-",
        "gfx1100",
    ]
    assert len(plan_of("5.7", arch="all", prune=False).target_sets) == 1


def test_components_come_after_what_they_need():
    names = [component.name for component in plan_of("5.7").components]
    assert names.index("comgr") < names.index("hip") < names.index("rocblas")
    assert names[-1] == "magma"


def test_the_readme_has_the_current_support_table():
    assert support_markdown(load_table()) in (DATA / "README.md").read_text(), "run make docs"
