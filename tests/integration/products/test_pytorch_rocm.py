"""What real solvers make of our metadata, beside a stand-in for conda-forge."""

from dataclasses import replace

import pytest
from rattler.shell import ActivationVariables, Shell, activate

from rocforge.address import Address
from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import Origin, Profile, Supplier
from rocforge.channel.records import read_record
from rocforge.channel.solver import Solver
from rocforge.errors import CheckFailedError
from rocforge.pipeline.verification import verify_choices
from rocforge.verify.report import read_report
from support.clients import Client
from support.graphs import graph_of, recipes_for
from support.rendered_channel import channel_of_recipes, standin_conda_forge

# conda takes seconds to start, so without --slow it gets only the cases that name it.
SLOW_CONDA = pytest.param("conda", marks=pytest.mark.slow)
CLIENTS = [SLOW_CONDA, "micromamba", "rattler"]
WIDEST = "gfx90a_gfx1100"
GFX90A, GFX942 = "9.0.10", "9.4.2"


def rendered(rocm="6.4", what="pytorch", arch="gfx90a gfx1100", **choices):
    return recipes_for(graph_of(rocm, what, arch=arch, **choices))


def metapackages(**choices):
    return {r.build: r.files for r in rendered(**choices) if r.name == "pytorch-rocm"}


@pytest.fixture(scope="module")
def recipes():
    return [*rendered(origin=Origin.BINARY), *rendered("5.7", "magma")]


@pytest.fixture(scope="module")
def ours(tmp_path_factory, recipes):
    return channel_of_recipes(tmp_path_factory.mktemp("ours"), recipes)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, recipes):
    return standin_conda_forge(tmp_path_factory.mktemp("theirs"), recipes)


@pytest.fixture(params=CLIENTS)
def client(request, tmp_path, settings, ours, theirs):
    return Client(request.param, tmp_path, settings, [ours, theirs], priority="flexible")


def chosen_set(client):
    """The GPUs of the environment, all of which must be one set's."""
    installed = client.installed
    label = installed["rocm-gfx"]
    assert installed["pytorch-rocm"] in ("rocm64_any_20", f"rocm64_{label}_22")
    assert installed["pytorch"].startswith("rocm64_py")
    for name in ("libtorch", "magma-rocm6.4", "miopen-rocm6.4", "rocforge-rocblas"):
        assert installed[name].startswith(f"rocm64_{label}_h")
    return label


def test_a_file_name_determines_the_package():
    usual = metapackages()
    assert list(usual) == [
        "rocm64_any_20",
        "rocm64_gfx90a_22",
        "rocm64_gfx1100_22",
        "rocm64_gfx1101_as_gfx1100_21",
    ]
    assert usual == metapackages(
        supplier=Supplier.AMD, profile=Profile.QUICK, pythons=("3.11",), build_number=7
    )
    assert metapackages(arch="gfx90a").items() <= usual.items()
    assert metapackages(prune=False).keys() - usual.keys() == {
        f"rocm64_{gpu}_{WIDEST}_21" for gpu in ("gfx90a_in", "gfx1100_in", "gfx1101_as")
    }


@pytest.mark.real
@pytest.mark.parametrize("priority", ["strict", "flexible"])
@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_pytorch_is_never_a_cpu_or_cuda_build(client, priority, first):
    client.priority = priority
    if first == "theirs":
        client.channels.reverse()
    # Strict priority hides every pytorch of ours behind the first channel's.
    if (first, priority) == ("theirs", "strict"):
        assert not client.run("create", "pytorch-rocm")
        return
    assert client.run("create", "pytorch-rocm")
    assert chosen_set(client) == WIDEST
    assert client.run("update", "--all")
    assert chosen_set(client) == WIDEST
    assert not client.run("install", "torchvision")
    assert chosen_set(client) == WIDEST


@pytest.mark.real
@pytest.mark.parametrize("rival", ["rocm-core", "librocblas"])
@pytest.mark.parametrize("client", ["rattler"], indirect=True)
def test_conda_forge_s_rocm_does_not_solve_with_ours(client, rival):
    assert client.run("create", rival)
    assert not client.run("install", "magma-rocm6.4")


@pytest.mark.real
@pytest.mark.parametrize("client", ["rattler"], indirect=True)
def test_a_card_that_runs_another_s_code_gets_its_selector_unasked(client):
    client.gpu = "11.0.1"
    assert client.run("create", "pytorch-rocm")
    assert client.installed["rocm-gfx1101"] == "as_gfx1100"
    assert client.installed["libtorch"].startswith("rocm64_gfx1100_h")
    # pixi activates an environment with this code.
    activation = activate(client.folder / "env", ActivationVariables(), Shell.bash)
    assert "HSA_OVERRIDE_GFX_VERSION=11.0.0" in activation.script


@pytest.mark.real
def test_other_packages_get_our_pytorch_or_nothing(client):
    assert client.run("create", "pytorch-rocm", "any-pytorch")
    assert not client.run("install", "newest-pytorch")
    assert chosen_set(client) == WIDEST


@pytest.mark.real
@pytest.mark.parametrize("client", ["conda", "micromamba"], indirect=True)
def test_removing_it_lifts_its_pins_and_keeps_the_users(client):
    assert client.run("create", "numpy")
    (pinned := client.folder / "env/conda-meta/pinned").write_text("numpy 2.*")
    assert client.run("install", "pytorch-rocm")
    assert "no-binary = torch," in (pips := client.folder / "env/pip.conf").read_text()
    assert client.run("remove", "pytorch-rocm")
    assert (pinned.read_text(), pips.exists()) == ("numpy 2.*\n", False)
    assert client.run("install", "torchvision")


@pytest.mark.real
@pytest.mark.parametrize("client", [SLOW_CONDA, "micromamba"], indirect=True)
def test_its_pins_stay_out_of_other_environments(client):
    assert client.run("create", "pytorch-rocm")
    places = ("CONDA_PREFIX", "CONDA_ROOT", "MAMBA_ROOT_PREFIX")
    inside = dict.fromkeys(places, str(client.folder / "env"))
    other = replace(client, folder=client.folder / "other", variables=inside)
    assert other.run("create", "pytorch * cpu*")


@pytest.mark.real
@pytest.mark.parametrize("name", ["micromamba", SLOW_CONDA])
def test_updating_takes_every_package_of_a_new_revision(
    name, theirs, settings, tmp_path, monkeypatch
):
    old = rendered(what="magma", arch="gfx90a", profile=Profile.QUICK)
    client = Client(name, tmp_path, settings, [channel_of_recipes(tmp_path / "ours", old), theirs])
    assert client.run("create", "magma-rocm6.4", "rocm-gfx90a")
    (tmp_path / "site.toml").write_text("revision = 1")
    monkeypatch.setenv("ROCFORGE_RULES", str(tmp_path / "site.toml"))
    new = rendered(what="magma", arch="gfx90a", catalog=load_catalog())
    channel_of_recipes(tmp_path / "ours", new)
    assert client.run("update", "--all")
    revised = {recipe.name: recipe.build for recipe in new if recipe.node}
    assert revised.items() <= client.installed.items()
    assert not revised.items() & {(recipe.name, recipe.build) for recipe in old}


@pytest.mark.real
def test_magma_alone_shares_an_environment_with_a_cpu_pytorch(client):
    assert client.run("create", "magma-rocm6.4", "rocm-gfx1100", "pytorch * cpu*")
    assert client.installed["pytorch"] == "cpu_mkl"


@pytest.mark.real
@pytest.mark.parametrize("gpu", ["", GFX90A])
def test_a_selector_picks_its_set_on_any_machine_and_keeps_it(client, gpu):
    client.gpu = gpu
    assert client.run("create", "pytorch-rocm", "rocm-gfx1100")
    assert chosen_set(client) == "gfx1100"
    assert client.run("update", "--all")
    assert chosen_set(client) == "gfx1100"


@pytest.mark.real
@pytest.mark.parametrize("client", ["conda", "micromamba", "rattler"], indirect=True)
@pytest.mark.parametrize(("gpu", "expected"), [(GFX90A, "gfx90a"), (GFX942, WIDEST)])
def test_a_client_that_knows_the_gpu_picks_its_set_unasked(client, gpu, expected):
    client.gpu = gpu
    assert client.run("create", "pytorch-rocm")
    assert chosen_set(client) == (WIDEST if client.name == "micromamba" else expected)


@pytest.mark.real
def test_a_selector_overrules_what_was_picked_unasked(client):
    client.gpu = GFX90A
    assert client.run("create", "pytorch-rocm")
    assert client.run("install", "rocm-gfx1100")
    assert chosen_set(client) == "gfx1100"


@pytest.mark.real
def test_magma_rocm_installs_the_newest_magma_and_updates_to_it(client):
    assert client.run("create", "magma-rocm=5.7", "rocm-gfx90a")
    assert client.installed["magma-rocm5.7"].startswith("rocm57_gfx90a_h")
    fresh = replace(client, folder=client.folder / "fresh", asked=())
    assert fresh.run("create", "magma-rocm")
    assert fresh.installed["magma-rocm6.4"].startswith(f"rocm64_{WIDEST}_h")
    client.asked = ("rocm-gfx90a",)  # as one would take the old spec out of pixi.toml
    assert client.run("install", "magma-rocm>=6")
    assert client.installed["magma-rocm6.4"].startswith("rocm64_gfx90a_h")
    assert "magma-rocm5.7" not in client.installed


@pytest.mark.real
@pytest.mark.parametrize("other", ["magma-rocm5.7", "magma"])
def test_two_magmas_do_not_solve_together(client, other):
    assert not client.run("create", "magma-rocm6.4", other)
    assert client.run("create", other)


@pytest.mark.real
def test_builds_that_need_a_gpu_are_proven_and_publishable(
    recipes, ours, theirs, settings, tmp_path
):
    settings = replace(settings, conda_forge=Address(str(theirs)), cache=tmp_path)
    packages = list(ours.glob("linux-64/*.conda"))
    proven = {package.name: read_report(package) for package in packages}
    records = {package.name: read_record(package) for package in packages}
    assert not Solver(settings).solve(records, records).problems

    reports = verify_choices(recipes, proven, ours, settings)
    needing_a_gpu = {recipe.file_name for recipe in recipes if recipe.required_gpu}
    assert reports.keys() == {*needing_a_gpu, "rocm-gfx1101-2-as_gfx1100.conda"}
    report = reports["pytorch-rocm-6.4-rocm64_gfx1100_22.conda"]
    assert report.sha256 == records[report.file]["sha256"]
    assert "libtorch-2.6.0-rocm64_gfx1100_h" in report.outcomes[0].detail

    broken = channel_of_recipes(tmp_path / "broken", [r for r in recipes if r.name != "libtorch"])
    with pytest.raises(CheckFailedError, match="cannot be installed"):
        verify_choices(recipes, proven, broken, settings)
