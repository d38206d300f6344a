"""Programs that were written against a released rocforge keep working."""

import json
import tomllib
from pathlib import Path

import pytest
import typer.main

from rocforge.cli import _application
from support.graphs import graph_of

RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text())


def keys_of(value, path=()):
    yield ".".join(path)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys_of(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from keys_of(inner, path)


@pytest.mark.parametrize(("command", "flags"), RELEASED["flags"].items(), ids=RELEASED["flags"])
def test_a_command_keeps_its_flags(command, flags):
    parameters = typer.main.get_command(_application()).commands[command].params
    assert set(flags.split()) <= {flag for parameter in parameters for flag in parameter.opts}


@pytest.mark.parametrize(("command", "keys"), RELEASED["json"].items(), ids=RELEASED["json"])
def test_json_keeps_its_keys(cli, command, keys):
    _, output, _ = cli(*command.split(), "--json")
    assert set(keys.split()) <= set(keys_of(json.loads(output)))


@pytest.mark.parametrize(("request_", "planned"), RELEASED["plans"].items())
def test_a_request_keeps_its_supplier_and_its_versions(request_, planned):
    product, release = request_.split()
    graph = graph_of(release, product)
    assert f"{graph.platform.supplier} {graph.platform.rocm} {graph.root.version}" == planned


@pytest.mark.parametrize(("words", "names"), RELEASED["packages"].items(), ids=RELEASED["packages"])
def test_packages_keep_their_names(cli, words, names):
    _, output, _ = cli("plan", *words.split(), "--json")
    assert set(names.split()) <= set(json.loads(output)["packages"])
