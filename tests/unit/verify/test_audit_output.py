"""The audit of someone else's wheel must fit on a screen."""

import json

import pytest

from support.elf import make_library
from support.stacks import make_wheel, run_audit, summary, write


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCFORGE_SCRATCH", str(tmp_path / "scratch"))


def test_each_cause_is_told_once_and_the_json_keeps_every_finding(tmp_path, cli):
    rpath = "/opt/rh/lib64:/opt/rh/lib:"
    library = make_library(tmp_path / "a.so", rpath=rpath, targets=["gfx90a"])
    wheel = make_wheel(tmp_path / "a.whl", {f"a/{n:02}.so": library for n in range(60)})
    _, out, _ = cli("audit", wheel)
    headings = [line for line in out.splitlines() if "[run-paths]" in line]
    assert headings == [f"{kind} [run-paths] a/00.so and 59 more" for kind in ("error", "warning")]
    assert (out.count("/opt/rh/lib64"), out.count("/opt/rh/lib.")) == (1, 1)
    assert len(out.splitlines()) < 20
    assert len(json.loads(cli("audit", wheel, "--json")[1])["findings"]) == 180
    assert cli("audit", wheel, "--all")[1].count("[run-paths]") == 180


def test_gpus_that_fare_alike_share_a_column(tmp_path, cli):
    gpus = [f"gfx103{number}" for number in range(7)]
    make_library(tmp_path / "env/liba.so", targets=["gfx90a", *gpus])
    make_library(tmp_path / "env/libb.so", targets=gpus)
    assert cli("audit", tmp_path / "env")[1].splitlines()[:3] == [
        "layer    gfx90a  gfx1030 and 6 more",
        "liba.so  yes     yes",
        "libb.so  -       yes",
    ]
    assert cli("audit", tmp_path / "env", "--all")[1].split()[:9] == ["layer", "gfx90a", *gpus]


def test_many_causes_are_cut_off_after_the_worst(tmp_path, cli):
    make_library(tmp_path / "env/liba.so", rpath="/opt/lib", targets=["gfx90a"])
    write(tmp_path / "env/libz.so.1", "text")
    gpus = " ".join(f"gfx13{number:02}" for number in range(20))
    lines = cli("audit", tmp_path / "env", "--arch", gpus)[1].splitlines()
    assert len(lines) <= 40
    assert next(line for line in lines if line.startswith("error")) == "error [elf] libz.so.1"
    assert any(line.startswith("Causes not shown") for line in lines)


@pytest.mark.parametrize("requires", [[], ["numpy"]])
def test_a_wheel_that_expects_the_machines_rocm_gets_one_warning(tmp_path, requires):
    needs = [make_library(tmp_path / name) for name in ("libamdhip64.so.7", "libMIOpen.so.1")]
    library = make_library(tmp_path / "a.so", needs=needs, rpath="/opt/rocm-7.2.4/lib")
    wheel = make_wheel(tmp_path / "a.whl", {"a.so": library, "b.so": library}, requires)
    (finding,) = run_audit(wheel).findings
    assert finding.severity == "warning"
    assert "libMIOpen.so.1, libamdhip64.so.7" in finding.message


def test_a_wheels_own_hip_must_not_yield_to_ld_library_path(tmp_path):
    hip = make_library(tmp_path / "libamdhip64.so")
    library = make_library(tmp_path / "a.so", needs=[hip], runpath="$ORIGIN")
    wheel = make_wheel(tmp_path / "a.whl", {"a.so": library, hip.name: hip})
    assert summary(run_audit(wheel)) == [("warning", "run-paths", "a.so")]
