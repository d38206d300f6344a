"""What `plan` says of a build's cost, and the options that cut a build into jobs."""

import json
import time

import pytest

from rocforge.errors import OutOfTimeError
from rocforge.pipeline import run
from rocforge.pipeline.render import recipes_of, with_inputs
from rocforge.pipeline.run import time_limit
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import INPUTS_KEY
from rocforge.settings import Settings
from rocforge.suppliers import supplier_of
from rocforge.system import cache
from support.graphs import graph_of
from support.packages import make_package


@pytest.fixture
def cost(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCFORGE_CACHE", str(tmp_path / "cache"))

    def plan(*arguments):
        code, out, error = cli("plan", "--arch=gfx90a", *arguments, "--json")
        assert code == 0, error
        return json.loads(out)["cost"]

    return plan


def test_more_work_costs_more(cost):
    quick, release = (cost("pytorch", "--rocm=7.2", f"--profile={p}") for p in ("quick", "release"))
    wide = cost("pytorch", "--rocm=7.2", "--arch=gfx90a,gfx1100")
    assert 3600 < quick["cpu_seconds"] < release["cpu_seconds"] < wide["cpu_seconds"]
    assert wide["cpu_seconds"] < 2 * release["cpu_seconds"]  # host code is compiled once
    assert 10**9 < release["download_bytes"] < release["disk_bytes"] < wide["disk_bytes"]
    assert cost("magma", "--rocm=6.2")["download_bytes"] is None  # only AMD's repository knows


def test_what_is_cached_costs_nothing(cost, progress):
    before = cost("magma", "--rocm=5.7")
    graph, settings = with_inputs(graph_of("5.7")), Settings.from_environment()
    for deb in supplier_of(graph).locked_packages(graph):
        cache.ensure(cache.cache_folder("debs", settings) / deb.sha256, lambda _: None, progress)
    with_rocm = cost("magma", "--rocm=5.7")
    assert with_rocm["download_bytes"] < before["download_bytes"] / 2
    assert with_rocm["cpu_seconds"] == before["cpu_seconds"]

    for recipe in recipes_of(graph.root, RecipeContext()):
        (folder := settings.cache / "packages" / recipe.stem).mkdir(parents=True)
        fields = {INPUTS_KEY: graph.root.inputs}
        make_package(folder, recipe.name, recipe.version, recipe.build, **fields)
    built = cost("magma", "--rocm=5.7")
    assert (before["cached"], built["cached"], built["cpu_seconds"]) == ([], ["magma", "rocm"], 0)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("magma --rocm=5.7", None),
        ("magma --rocm=6.4 --from=binary", None),
        ("magma --rocm=6.4", "magma has never been built with ROCm 6.4 from debian"),
        ("magma --rocm=7.2 --supplier=amd", "magma has never been built with ROCm 7.2 from amd"),
        ("pytorch --rocm=7.2 --arch=gfx1201", "pytorch has never been built for gfx1201 in the"),
        ("pytorch --rocm=7.2 --python=3.11", "pytorch has been built only for its default"),
    ],
)
def test_it_says_whether_the_combination_has_been_built(cost, arguments, said):
    answer = cost(*arguments.split())
    assert answer["has_been_built"] == (said is None)
    assert said is None or any(line.startswith(said) for line in answer["never_built"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *((f"--shard={text}", "is not a shard") for text in ("0/8", "9/8", "3", "1/999", "")),
        *((f"--stop-after={text}", "is not a time") for text in ("5", "0s", "1.5h", "5:30", "")),
        ("--shards=8", "are for a cluster"),
        ("--shard=1/2 --scheduler=tcp://127.0.0.1:1", "runs every shard"),
        ("--shard=1/2 --from=binary", "no long compile"),
        ("--profile=quick --scheduler=tcp://127.0.0.1:1", "quick build under the stable label"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(cli, tmp_path, options, said):
    code, _, error = cli("build", "magma", "--rocm=6.4", "-o", tmp_path, *options.split())
    assert (code, said in error) == (2, True), error


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"OBJECT_CACHE": "objects", "OBJECT_CACHE_READ_ONLY": "yes"}, "must be able to store"),
        ({"OBJECT_CACHE": "ftp://host/objects"}, "is not a place for objects"),
    ],
)
def test_an_unusable_object_cache_is_refused_first(cli, tmp_path, monkeypatch, variables, said):
    for name, value in variables.items():
        monkeypatch.setenv(f"ROCFORGE_{name}", value)
    code, _, error = cli("build", "magma", "--rocm=6.4", "-o", tmp_path, "--shard=1/2")
    assert (code, said in error) == (2, True), error


def test_the_time_limit_passes_through_code_that_retries():
    def retry_for_ever():
        while True:
            try:
                time.sleep(60)
            except Exception:
                continue

    with pytest.raises(OutOfTimeError, match="carries on") as stop, time_limit(0.01):
        retry_for_ever()
    assert stop.value.exit_code == 75


@pytest.mark.parametrize(("options", "jobs"), [((), 1), (("--jobs=5",), 5)])
def test_a_limit_on_the_cores_lowers_the_default_jobs(cli, tmp_path, monkeypatch, options, jobs):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # It stands in for a container's quota.
    monkeypatch.delenv("MAX_JOBS", raising=False)
    asked = []
    monkeypatch.setattr(run, "compile_shard", lambda job, *_: asked.append(job.jobs))
    request = ["magma", "--rocm=5.7", "--arch=gfx90a", "--shard=1/2", "--output", tmp_path / "out"]
    code, _, error = cli("build", *request, *options)
    assert (code, asked) == (0, [jobs]), error
