"""Publishing wheels and libtorch archives."""

import json
import subprocess
import sys
import zipfile

import pytest

from rocforge.channel.folder import add_to_folder
from rocforge.files import sha256_of
from rocforge.verify.report import Outcome, Report, report_path, write_report
from support.packages import change_report

LIBTORCH = "libtorch-cxx11-abi-shared-with-deps-2.6.0+rocm6.4-0_gfx90a_h1.zip"


@pytest.fixture
def exported(tmp_path):
    """A stand-in for an export, with a passing report."""

    def make(version="2.6.0+rocm6.4", build="0_gfx90a", name=None, text=""):
        file = tmp_path / "output/exports" / (name or f"torch-{version}-{build}-py3-none-any.whl")
        file.parent.mkdir(parents=True, exist_ok=True)
        info = f"torch-{version}.dist-info"
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("torch/build.txt", build + text)
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
            )
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        passed = (Outcome("install", "passed", "a stand-in: nothing was run"),)
        rocm = version.partition("+rocm")[2]
        write_report(file, Report(file.name, sha256_of(file), rocm, "release", (), (), passed))
        return file

    return make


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


def test_a_published_export_never_changes(ok, refused, channel, exported):
    wheel = exported()
    ok("publish", wheel, report_path(wheel), "--to", channel)
    before = channel.files()
    assert ok("publish", wheel.parent, "--to", channel) == "Nothing to do.\n"
    assert "other bytes" in refused("publish", exported(text="other"), "--to", channel)
    assert channel.files() == before


@pytest.mark.parametrize("lost", ["index.html", "*.report.json"])
def test_running_it_again_finishes_an_interrupted_publish(ok, folder, exported, tmp_path, lost):
    ok("publish", wheel := exported(), "--to", folder)
    project = tmp_path / "channel/whl/rocm6.4/torch"
    for file in {project / "index.html", *project.glob(lost)}:
        file.unlink()
    ok("publish", wheel, "--to", folder)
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
