"""The real Makefiles and scripts, over a rocforge that only prints its arguments."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rocforge.ownership import files_in

CHECKOUT = Path(__file__).parents[2]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


@pytest.fixture
def make(tmp_path):
    real = ("Makefile", "magma/Makefile", "scripts/clean.sh")
    write(tmp_path, {name: (CHECKOUT / name).read_text() for name in real})
    write(tmp_path, {"scripts/bootstrap.sh": "#!/bin/sh\n"})
    write(tmp_path, {".venv/bin/rocforge": '#!/bin/sh\nprintf "%s\\n" "$@"\n'})

    def run(*words, folder=".", expect=0):
        result = subprocess.run(
            ["make", *words],
            cwd=tmp_path / folder,
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )
        assert result.returncode == expect, result.stderr
        return (result.stderr + result.stdout).splitlines()

    return run


def test_make_passes_its_variables_as_flags(make):
    assert make("magma-rocm54") == ["build", "magma", "--rocm", "54"]
    assert make("magma-rocm5.4", "FROM=binary", folder="magma")[3:] == ["5.4", "--from", "binary"]
    hostile = 'a b"; touch x; `id`'
    assert make("pytorch-rocm6.4", f"PROFILE={hostile}")[-2:] == ["--profile", hostile]
    assert make("publish", f"CHANNEL={hostile}") == ["publish", "output", "--to", hostile]
    assert make("wheel", "PYTHON_VERSION=3.13") == ["export", "wheel", "--python", "3.13"]
    assert make("any-product-rocm7.2", "WITH=a=1, b=*", "GLIBC=2.34", "ARGS=-o 'a b'") == [
        *("build", "any-product", "--rocm", "7.2", "--glibc", "2.34"),
        *("--with", "a=1", "--with", "b=*", "-o", "a b"),
    ]
    assert make()[0].startswith("make magma-rocmX.Y")


@pytest.mark.parametrize("folder", [".", "magma"])
@pytest.mark.parametrize(
    "target", ["magma", "magma/", "scripts", "all", "magma-rocm", "magma-5.4", "a'`id`\" b"]
)
def test_a_target_that_builds_nothing_fails_with_advice(make, target, folder):
    error = make(target, folder=folder, expect=2)[0]
    assert error.startswith(f'error: there is no target "{target}". Name a product and a ROCm')


def test_a_mistyped_variable_is_named(make):
    warning, *arguments = make("magma-rocm6.4", "ARCH=gfx90a", "ROCFORGE_CACHE=/x")
    assert "ARCH is not one of the variables" in warning
    assert arguments == ["build", "magma", "--rocm", "6.4"]


@pytest.mark.parametrize("theirs", [[], ["output/notes", "output/linux-64/b-1-0.conda"]])
def test_clean_deletes_only_what_rocforge_made(make, tmp_path, theirs):
    ours = ["linux-64/a-1-0.conda", "linux-64/a-1-0.conda.report.json", "noarch/repodata.json"]
    write(tmp_path / "output", dict.fromkeys([*ours, ".lock"], ""))
    write(tmp_path, dict.fromkeys([*theirs, ".venv/install.log", ".python/mine"], ""))
    assert len(make("clean")) == 1 + bool(theirs)
    left = {name for name in files_in(tmp_path) if not re.search("Makefile|scripts", name)}
    assert left == {*theirs, ".python/mine"}
    assert (tmp_path / "output").exists() == bool(theirs)


def test_the_bootstrap_leaves_a_venv_that_it_did_not_make(tmp_path):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    write(tmp_path, {"pyproject.toml": "", ".venv/notes": "mine"})
    result = subprocess.run(
        [tmp_path / "scripts/bootstrap.sh"],
        env={"PATH": os.environ["PATH"], "PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Move it away" in result.stderr) == (3, True)
    assert (tmp_path / ".venv/notes").read_text() == "mine"
