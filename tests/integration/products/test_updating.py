"""An environment that was installed from a released rocforge's channel takes today's packages."""

import shutil
import tomllib
from pathlib import Path

import pytest

from rocforge.catalog.model import Origin
from rocforge.channel.folder import add_to_folder
from support.clients import Client
from support.graphs import graph_of, recipes_for
from support.packages import make_package
from support.rendered_channel import channel_of_recipes, standin_conda_forge

RELEASED = tomllib.loads(Path(__file__).with_name("released_packages.toml").read_text())["package"]


@pytest.mark.real
@pytest.mark.parametrize("name", ["conda", "micromamba"])
def test_update_all_replaces_every_package(name, tmp_path, settings):
    recipes = recipes_for(graph_of("6.4", "pytorch", arch="gfx1100", origin=Origin.BINARY))
    channel, conda_forge = tmp_path / "ours", standin_conda_forge(tmp_path / "theirs", recipes)
    add_to_folder(channel, [make_package(tmp_path, rocm="6.4", **old) for old in RELEASED])
    client = Client(name, tmp_path / "user", settings, [channel, conda_forge])
    assert client.run("create", "pytorch-rocm", "rocm-gfx1100")
    assert client.installed["magma-rocm6.4"].endswith("_0")

    channel_of_recipes(channel, recipes)
    shutil.rmtree(client.folder / "pkgs/cache")  # The client would trust the index that it has.
    assert client.run("update", "--all")

    today = {recipe.name: recipe.build for recipe in recipes if not recipe.required_gpu}
    assert today.items() <= client.installed.items()
    assert list(client.folder.glob("env/conda-meta/rocm-gfx-2-*"))
