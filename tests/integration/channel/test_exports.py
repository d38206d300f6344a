"""Publishing wheels and libtorch archives."""

import json
import subprocess
import sys

import pytest

from rocforge.channel.folder import add_to_folder
from rocforge.files import sha256_of
from rocforge.verify.report import report_path
from support.packages import change_report

LIBTORCH = "libtorch-cxx11-abi-shared-with-deps-2.6.0+rocm6.4-0_gfx90a_h1.zip"


def pip_installs(folder, *where):
    command = [sys.executable, "-m", "pip", "--isolated", "install", "--disable-pip-version-check"]
    subprocess.run([*command, "--no-cache-dir", "--target", folder, *where, "torch"], check=True)
    return (folder / "torch/build.txt").read_text()


def test_pip_installs_the_widest_wheel_of_a_release(ok, channel, exported, package, tmp_path):
    ok("publish", exported(build="100_gfx90a_gfx1100"), "--to", channel)
    exported(), exported("2.7.1+rocm6.3"), exported(name=LIBTORCH)
    add_to_folder(tmp_path / "output", [package("tool")])
    added = json.loads(ok("publish", tmp_path / "output", "--to", channel, "--json"))

    assert len(added["exports"]) == 3
    assert channel.names() == {"tool-1.0-0.conda"}
    pages = {"whl/rocm6.4/index.html", "libtorch/rocm6.4/index.html"}
    assert {*pages, f"libtorch/rocm6.4/{LIBTORCH}"} < channel.files().keys()
    release = f"{channel.url}/whl/rocm6.4"
    # A bucket's own address does not answer a folder's name with its index.html.
    where = (
        ["--no-index", "-f", f"{release}/torch/index.html"] if channel.minio else ["-i", release]
    )
    assert pip_installs(tmp_path / "site", *where) == "100_gfx90a_gfx1100"


def test_each_gpu_has_an_index_beside_the_old_one(ok, folder, exported, tmp_path):
    wheels = [exported(build=f"0_{gpu}", targets=[gpu]) for gpu in ("gfx1100", "gfx90a")]
    ok("publish", *wheels, "--to", folder)
    index = f"{folder.url}/whl/rocm6.4"
    assert pip_installs(tmp_path / "a", "-i", f"{index}/gfx1100") == "0_gfx1100"
    old = (tmp_path / "channel/whl/rocm6.4/torch/index.html").read_text()
    assert all(f">{wheel.name}<" in old for wheel in wheels)


def test_pip_passes_over_a_yanked_wheel(ok, refused, folder, exported, tmp_path):
    good, bad = (exported(build=f"{n}_gfx90a", targets=["gfx90a:xnack-"]) for n in (0, 1))
    ok("publish", good, bad, "--to", folder)
    assert bad.name in ok("yank", folder, bad.name, "--reason", 'wrong <b>"results"')
    ok("publish", bad, "--to", folder)
    assert "was yanked" in refused("publish", bad, "--to", folder, "--label=nightly")
    index = f"{folder.url}/whl/rocm6.4/gfx90a"
    assert pip_installs(tmp_path / "a", "-i", index) == "0_gfx90a"
    page = tmp_path / "channel/whl/rocm6.4/torch/index.html"
    assert 'data-yanked="wrong &lt;b&gt;&quot;results&quot;"' in page.read_text()
    ok("yank", folder, bad.name, "--undo")
    assert "yanked" not in page.read_text()


def test_a_published_export_never_changes(ok, refused, channel, exported):
    wheel = exported()
    ok("publish", wheel, report_path(wheel), "--to", channel)
    before = channel.files()
    assert ok("publish", wheel.parent, "--to", channel) == "Nothing to do.\n"
    assert "other bytes" in refused("publish", exported(text="other"), "--to", channel)
    assert channel.files() == before


@pytest.mark.parametrize("lost", ["index.html", "*.report.json", "*.whl"])
def test_running_it_again_finishes_an_interrupted_publish(ok, folder, exported, tmp_path, lost):
    ok("publish", wheel := exported(), "--to", folder)
    project = tmp_path / "channel/whl/rocm6.4/torch"
    for file in {project / "index.html", *project.glob(lost)}:
        file.unlink()
    ok("publish", wheel, "--to", folder)
    assert (project / wheel.name).is_file()
    assert f"#sha256={sha256_of(wheel)}" in (project / "index.html").read_text()


def test_a_nightly_has_its_own_index(ok, refused, folder, exported):
    wheel = exported("2.7.0.dev20260101+rocm6.4")
    assert "--label nightly" in refused("publish", wheel, "--to", folder)
    assert wheel.name in ok("publish", wheel, "--to", folder, "--label=nightly", "--dry-run")
    assert folder.files() == {}
    ok("publish", wheel, "--to", folder, "--label=nightly")
    assert f"nightly/whl/rocm6.4/torch/{wheel.name}" in folder.files()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: report_path(file).unlink(), "no report"),
        (lambda file: change_report(file, profile="quick"), "--allow-quick"),
        (lambda file: change_report(file, sha256="0" * 64), "not the file"),
        (lambda file: change_report(file, outcomes=()), "failed its smoke test"),
        (lambda file: change_report(file, file="other.whl"), "is not named"),
    ],
)
def test_one_refused_export_stops_everything(refused, folder, exported, package, spoil, complaint):
    spoil(wheel := exported())
    assert complaint in refused("publish", package("tool"), wheel, "--to", folder)
    assert folder.files() == {}


def test_a_credential_inside_a_wheel_is_found(refused, folder, exported, monkeypatch):
    monkeypatch.setenv("ANACONDA_API_TOKEN", secret := "made-up-for-this-test-0123456789")
    assert "ANACONDA_API_TOKEN" in refused("publish", exported(text=secret), "--to", folder)
