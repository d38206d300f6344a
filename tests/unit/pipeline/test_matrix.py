import json

import pytest

from rocforge.catalog.model import Profile
from rocforge.channel.folder import add_to_folder
from rocforge.pipeline.matrix import jobs_for
from rocforge.pipeline.render import render_from_table
from support.packages import make_package
from support.plans import RELEASES, plan_of


@pytest.fixture
def matrix(cli):
    def run(*arguments):
        code, out, error = cli("matrix", "--arch=gfx90a", *arguments, "--json")
        assert code == 0, error
        return json.loads(out)["include"]

    return run


def test_every_job_comes_after_those_it_needs(matrix):
    seen = set()
    for job in matrix():
        assert set(job["needs"]) <= seen
        seen.add(job["id"])
    assert {f"magma-rocm{rocm}" for rocm in RELEASES} <= seen


def test_other_pythons_wait_for_the_first(matrix):
    jobs = {job["id"]: job for job in matrix("pytorch", "--rocm=6.2", "--python=3.12, py311")}
    assert sorted(jobs["pytorch-rocm6.2-py3.11"]["needs"]) == ["magma-rocm6.2", "miopen-rocm6.2"]
    assert jobs["pytorch-rocm6.2-py3.12"]["needs"] == ["pytorch-rocm6.2-py3.11"]


def test_what_the_channel_has_is_left_out(matrix, tmp_path):
    plans = [plan_of("5.3"), plan_of("5.4", profile=Profile.QUICK), plan_of("5.5", arch="gfx906")]
    recipes = [render_from_table(plan)[-1] for plan in plans]
    add_to_folder(
        tmp_path / "channel", [make_package(tmp_path, r.name, r.version, r.build) for r in recipes]
    )

    def ids(*options):
        jobs = matrix("magma", "--rocm=5.3 5.4;5.5", "--channel", tmp_path / "channel", *options)
        return [job["id"] for job in jobs]

    assert ids() == ["magma-rocm5.4", "magma-rocm5.5"]
    assert ids("--profile=quick") == ["magma-rocm5.3", "magma-rocm5.5"]
    assert len(ids("--arch=gfx90a,gfx906")) == 3


def test_a_job_that_was_asked_for_by_name_is_never_dropped(cli):
    code, _, error = cli("matrix", "miopen", "--rocm=5.7", "--supplier=debian")
    assert code == 2
    assert "cannot build miopen" in error


def test_a_jobs_arguments_give_the_same_plan(cli):
    (job,) = jobs_for([plan_of("5.4", arch="gfx906 gfx90a", os="centos7", profile=Profile.QUICK)])
    plan = json.loads(cli("plan", *job.arguments(), "--json")[1])
    assert (plan["os"], plan["profile"], plan["targets"]) == (
        "centos7",
        "quick",
        ["gfx906", "gfx90a"],
    )
