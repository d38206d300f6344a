"""MIOpen's source is out of reach, so its build script is run on a stand-in project."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import support
from rocforge.builders.conda_build import CONDA_BUILD, install_tool
from rocforge.catalog.model import Origin, Supplier
from rocforge.elf.linkage import read_elf
from rocforge.progress import Progress
from rocforge.recipe.recipe import write_recipes
from rocforge.recipe.tool import TOOL_REQUIREMENTS
from rocforge.system.conda import tool_environment
from support.graphs import RELEASES, graph_of, recipes_for

STANDIN = Path(*support.__path__) / "standin_sources/miopen"


def rendered(rocm, **choices):
    return recipes_for(graph_of(rocm, "miopen", **choices))


def options(recipe):
    return dict(line[2:].split("=") for line in recipe.files["options.txt"].decode().split())


@pytest.mark.parametrize(
    ("rocm", "ref", "mlir", "dropped"),
    [
        ("5.1", "release/rocm-rel-5.1-staging", None, []),
        ("5.2", "release/rocm-rel-5.2-staging", "OFF", ["llvm-project-mlir"]),
        ("5.3", "release/rocm-rel-5.3-staging", "OFF", ["llvm-project-mlir"]),
        ("5.4", "release/rocm-rel-5.4-staging", "OFF", ["rocMLIR"]),
        ("5.5", "release/rocm-rel-5.5-gfx11", None, []),
        ("6.2", "rocm-6.2.4", None, []),
    ],
)
def test_the_branch_and_mlir_follow_the_release(rocm, ref, mlir, dropped):
    recipe = rendered(rocm)[-1]
    assert yaml.safe_load(recipe.files["meta.yaml"])["source"]["git_rev"] == ref
    assert options(recipe).get("MIOPEN_USE_MLIR") == mlir
    unneeded = recipe.files["unneeded.txt"].decode().split()
    assert [name for name in unneeded if "mlir" in name.lower()] == dropped
    assert options(recipe)["MIOPEN_USE_COMGR"] == "ON"


def test_each_set_embeds_its_own_databases_and_only_before_5_5():
    def embedded(rocm):
        recipes = rendered(rocm, arch="gfx908 gfx90a")
        return [options(r).get("MIOPEN_EMBED_DB") for r in recipes if r.name.startswith("miopen")]

    assert embedded("5.4") == ["gfx90878;gfx90a6e", "gfx90878", "gfx90a6e"]
    assert embedded("5.5") == [None, None, None]


@pytest.mark.parametrize("origin", Origin)
def test_the_headers_for_run_time_come_with_it(origin):
    run = yaml.safe_load(rendered("6.4", origin=origin)[-1].files["meta.yaml"])["requirements"][
        "run"
    ]
    assert {"rocforge-rocrand", "rocforge-hip"} <= {spec.split()[0] for spec in run}


@pytest.mark.real
def test_conda_build_accepts_the_recipe_of_every_release(tmp_path, settings):
    folders = write_recipes(
        [rendered(rocm, supplier=Supplier.AMD)[-1] for rocm in RELEASES], tmp_path
    )
    python = tool_environment(CONDA_BUILD.specs, settings, Progress()) / "bin/python"
    check = (
        "import sys; from conda_build.metadata import MetaData\n"
        "for meta in map(MetaData, sys.argv[1:]): meta.check_fields(); print(meta.name())"
    )
    result = subprocess.run([python, "-c", check, *folders], capture_output=True, text=True)
    accepted = [line for line in result.stdout.splitlines() if line.startswith("miopen")]
    assert accepted == [f"miopen-rocm{rocm}" for rocm in RELEASES], result.stderr


@pytest.mark.real
def test_the_build_script_packages_a_standin(tmp_path, settings, rocm):
    recipe = rendered("5.4")[-1]
    tools = tool_environment(
        ["ccache", "cmake 3.*", "ninja", *TOOL_REQUIREMENTS], settings, Progress()
    )
    source, prefix = shutil.copytree(STANDIN, tmp_path / "source"), tmp_path / "prefix"
    declared = yaml.safe_load(recipe.files["meta.yaml"])["build"]["script_env"]
    environment = dict(entry.split("=", 1) for entry in declared if "=" in entry) | {
        "PATH": f"{tools}/bin:{install_tool(tmp_path / 'tool', tools).parent}:{os.defpath}",
        "HOME": tmp_path,
        "ROCM_PATH": rocm,
        "BUILD_PREFIX": tools,
        "PREFIX": prefix,
        "SRC_DIR": source,
        "RECIPE_DIR": (folder := recipe.write(tmp_path)),
        "PKG_NAME": recipe.name,
        "CPU_COUNT": "1",
    }
    subprocess.run(["bash", folder / "build.sh"], cwd=source, env=environment, check=True)

    assert {p.name for p in prefix.glob("share/miopen/db/*")} == {"gfx90a68.db", "shared.model"}
    assert (prefix / "include/miopen/fetched.txt").read_text().split() == ["sqlite3@3", "boost@1"]
    assert "stand-in" in (source / "licences/miopen/LICENSE.txt").read_text()
    library = prefix / "lib/libMIOpen.so"
    assert b"comgr=ON mlir=OFF embedded=gfx90a6e." in library.read_bytes()
    assert read_elf(library).rpath == ("$ORIGIN",)
    assert "librocblas.so.0" in read_elf(library).needed
