"""Real clients, against a server that answers 403 for missing files, as a bucket may."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from support.clients import Client
from support.loopback import serving_folder

pytestmark = pytest.mark.real


@dataclass
class Served:
    url: str

    def as_uri(self):
        return self.url


@pytest.fixture
def served(folder):
    with serving_folder(folder.location, missing=403) as url:
        yield Served(url)


@pytest.fixture
def run(settings, tmp_path):
    """Run a program from conda-forge with an empty home folder."""

    def start(name, *arguments):
        program = tool_environment([name], settings, Progress()) / "bin" / name
        environment = {"HOME": str(tmp_path / "home"), "PATH": os.defpath}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        result = subprocess.run([program, *arguments], **options)
        assert result.returncode == 0, result.stderr

    return start


@pytest.fixture
def library(package):
    def make(digest, number, variant="gfx90a"):
        build = f"rocm57_{variant}_h{digest * 8}_{number}"
        return package("library", build=build, build_number=number)

    return make


@pytest.mark.parametrize("name", ["conda", "micromamba"])
def test_updating_takes_a_rebuild_and_never_a_quick_build(
    name, folder, served, library, package, ok, settings, tmp_path
):
    client = Client(name, tmp_path / "user", settings, [served])

    def installed_after(*packages):
        ok("publish", *packages, "--to", folder, "--allow-quick")
        for cache in client.folder.rglob("pkgs/cache"):
            shutil.rmtree(cache)  # This server's times are too coarse to show a change.
        assert client.run("update", "--all") if client.installed else client.run("create", "top")
        return client.installed["library"].removeprefix("rocm57_gfx90a_")

    top = package("top", depends=["library 1.0 rocm57_*"])
    assert installed_after(top, library("a", 0, "gfx90a_quick")) == "quick_haaaaaaaa_0"
    assert installed_after(library("b", 1000)) == "hbbbbbbbb_1000"
    assert installed_after(library("c", 1001), library("d", 1, "gfx90a_quick")) == "hcccccccc_1001"


def test_rattler_reads_the_channel(folder, served, package, ok, settings, tmp_path):
    ok("publish", package("a"), package("b", depends=["a"]), "--to", folder)
    client = Client("rattler", tmp_path / "user", settings, [served])
    assert client.run("create", "b")
    assert client.installed.keys() == {"a", "b"}


def test_pixis_lock_file_outlives_a_yank(folder, served, library, ok, run, tmp_path):
    ok("publish", good := library("a", 0), bad := library("b", 1), "--to", folder)
    (tmp_path / "pixi.toml").write_text(
        f'[workspace]\nchannels = ["{served.url}"]\nplatforms = ["linux-64"]\n'
        '[dependencies]\nlibrary = "*"\n'
    )
    marker = tmp_path / ".pixi/envs/default/share/library.txt"
    run("pixi", "lock")
    ok("yank", folder, bad.name, "--reason=broken")
    shutil.rmtree(tmp_path / "home")
    run("pixi", "install", "--locked")
    assert marker.read_text() == bad.stem
    run("pixi", "update")
    run("pixi", "install")
    assert marker.read_text() == good.stem


def test_uv_installs_the_wheel_for_one_gpu(folder, served, exported, ok, run, tmp_path):
    wheels = [exported(build=f"0_{gpu}", targets=[gpu]) for gpu in ("gfx1100", "gfx90a")]
    ok("publish", *wheels, "--to", folder)
    index = f"{served.url}/whl/rocm6.4/gfx1100"
    sources = (["--index-url", index], ["--no-index", "--find-links", f"{index}/torch/index.html"])
    for n, source in enumerate(sources):
        site = tmp_path / f"site{n}"
        run("uv", "pip", "install", "--python", sys.executable, "--target", site, *source, "torch")
        assert (site / "torch/build.txt").read_text() == "0_gfx1100"
