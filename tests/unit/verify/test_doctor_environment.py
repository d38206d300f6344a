"""The doctor in a researcher's environment: a stand-in with conda's records and a real Python."""

import errno
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from rocforge.doctor import diagnose
from rocforge.doctor.advice import KnownReleases
from rocforge.doctor.audited import audited_environment
from rocforge.doctor.environment import Environment
from rocforge.doctor.machine import Machine
from rocforge.recipe.doctor import PROGRAM, doctor_recipe
from support.elf import make_library
from support.graphs import graph_of, recipes_for
from support.stacks import summary, write
from support.sysfs import make_sysfs

SITE = f"lib/python{sysconfig.get_python_version()}/site-packages"
CHANNEL = "https://example.org/rocm"


def add_package(prefix, stem, *files, **fields):
    """Write the files that are not there yet, and the record that conda would."""
    paths = []
    for name in files:
        size = (path if (path := prefix / name).exists() else write(path, "")).stat().st_size
        paths.append({"_path": name, "path_type": "hardlink", "size_in_bytes": size})
    record = {"name": stem.rsplit("-", 2)[0], "files": files, **fields}
    write(prefix / f"conda-meta/{stem}.json", json.dumps(record | {"paths_data": {"paths": paths}}))


@pytest.fixture
def prefix(tmp_path):
    """PyTorch and Triton for gfx1100."""
    venv.create(prefix := tmp_path / "env", symlinks=True)
    # Only the mutex has an address, since the audit asks the channels of the others about yanks.
    url = f"{CHANNEL.replace('//', '//me:secret@')}/linux-64/rocm-gfx-2-gfx1100.conda"
    add_package(prefix, "rocm-gfx-2-gfx1100", url=url)
    add_package(prefix, "rocm-gfx1100-2-gfx1100")
    add_package(prefix, "rocforge-hip-7.2.4-rocm72_h1_7", depends=["__glibc >=2.28"])
    add_package(prefix, "miopen-rocm7.2-3.5.1-rocm72_gfx1100_h1_7")
    add_package(prefix, "triton-3.2.0-rocm72_h1_7", f"{SITE}/triton/__init__.py")
    torch = ("torch/__init__.py", "torch-2.6.0.dist-info/METADATA")
    add_package(prefix, "pytorch-2.6.0-rocm72_h1_7", *(f"{SITE}/{name}" for name in torch))
    return prefix


@pytest.fixture
def doctor(tmp_path, prefix):
    sysfs = make_sysfs(tmp_path / "sys", 110000)

    def run(read=Environment.read, glibc=(2, 39), **variables):
        usual = {"HOME": tmp_path / "home", "PATH": prefix / "bin", "CONDA_PREFIX": prefix}
        variables = {name: str(value) for name, value in (usual | variables).items()}
        return diagnose(Machine(sysfs, glibc, variables), KnownReleases([], glibc), read(prefix))

    return run


@pytest.fixture
def packaged(prefix):
    """Runs the package's own command, which sees no site-packages and no source of ours."""
    for name, content in doctor_recipe().files.items():
        if name.startswith("extra/"):
            write(prefix / name.removeprefix("extra/"), content).chmod(0o755)

    def run(*arguments, **variables):
        variables |= {"PATH": os.defpath, "CONDA_PREFIX": prefix}
        command = [prefix / PROGRAM, *arguments]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_the_package_passes_a_healthy_environment_as_rocforge_does(
    packaged, cli, prefix, tmp_path, monkeypatch
):
    sysfs = make_sysfs(tmp_path / "sys", 110000)
    code, out = packaged("--sysfs", sysfs)
    assert (code, out.splitlines()[1].split()[-1]) == (0, "yes")
    assert f"environment: {prefix}\n\nPassed. Errors: 0. Warnings: 0.\n" in out
    monkeypatch.setattr(os, "environ", {"CONDA_PREFIX": str(prefix)})
    assert cli("doctor", "--sysfs", sysfs)[:2] == (0, out)


def test_a_node_of_eight_other_gpus_gets_one_screen_and_the_commands(packaged, tmp_path):
    code, out = packaged("--sysfs", make_sysfs(tmp_path / "sys", *[90010] * 8))
    assert (code, len(out.splitlines()) <= 24, "secret" in out) == (1, True, False)
    assert "Run `conda remove --force rocm-gfx1100`, then install rocm-gfx90a" in out
    assert f"conda install -c {CHANNEL} -c conda-forge pytorch-rocm rocm-gfx90a\n" in out


def test_the_package_runs_where_python_does_not(packaged):
    code, out = packaged("--arch", "RX 7900 XTX", PYTHONHOME="/another/python")
    assert (code, "It does not start. Unset PYTHONHOME." in out) == (1, True)
    assert packaged("--arch", "RTX 4090")[0] == 2


def test_pytorch_brings_the_doctor_where_it_can_run_and_is_not_named_after_it():
    recipes = recipes_for(graph_of("6.4", "pytorch", pythons=("3.10", "3.11")))
    needs = {r.python: b"- rocforge-doctor\n" in r.files["meta.yaml"] for r in recipes if r.python}
    assert needs == {"3.10": False, "3.11": True}
    assert doctor_recipe() in recipes


@pytest.mark.parametrize(
    ("name", "value", "severity"),
    [
        ("TMPDIR", "gone", "error"),
        ("TEMP", "a file", "error"),
        ("HIP_DEVICE_LIB_PATH", "rocm-5.7/amdgcn/bitcode", "error"),
        ("MIOPEN_CUSTOM_CACHE_DIR", "a file/cache", "error"),
        ("MIOPEN_USER_DB_PATH", "a file", "error"),
        ("TRITON_CACHE_DIR", "a file/cache", "error"),
        ("TRITON_LIBHIP_PATH", "rocm-5.7/lib/libamdhip64.so", "error"),
        ("CC", "gcc-9/bin/gcc", "error"),
        ("MIOPEN_SYSTEM_DB_PATH", "rocm-5.7/share/miopen/db", "warning"),
        ("LD_PRELOAD", "rocm-5.7/lib/libhsa-runtime64.so.1", "warning"),
    ],
)
def test_a_variable_that_an_old_job_or_rocm_left_is_named(doctor, tmp_path, name, value, severity):
    write(tmp_path / "a file")
    assert summary(doctor(**{name: tmp_path / value})) == [(severity, "variables", name)]


def test_variables_that_do_no_harm_are_not(doctor, prefix, tmp_path):
    harmless = {
        "TMPDIR": tmp_path,
        "TMP": "/gone",
        "HOME": write(tmp_path / "a file"),
        "MIOPEN_CUSTOM_CACHE_DIR": tmp_path / "not/made/yet",
        "TRITON_LIBHIP_PATH": prefix / "lib/libamdhip64.so",
        "ROCM_PATH": "/opt/rocm-5.7",
    }
    assert doctor(**harmless).findings == ()


def test_a_full_quota_is_named(doctor, monkeypatch):
    def refuse(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", refuse)
    messages = {finding.file: finding.message for finding in doctor().findings}
    assert "home/.cache/miopen: Disk quota exceeded" in messages["MIOPEN_CUSTOM_CACHE_DIR"]


def test_another_torch_in_front_of_ours_is_named(doctor, prefix, tmp_path):
    # A venv puts its own packages before the user's, and a conda environment does not.
    in_home = write(tmp_path / f"home/.local/{SITE}/torch/__init__.py").parents[1]
    write(prefix / SITE / "first.pth", f"import sys; sys.path.insert(0, {str(in_home)!r})")
    (finding,) = doctor().findings
    assert (finding.file, finding.severity) == ("torch", "error")
    assert f"{in_home}, and not this environment's. Set PYTHONNOUSERSITE=1" in finding.message
    assert "out of PYTHONPATH" in doctor(PYTHONPATH=in_home).findings[0].message


def test_another_python_in_front_of_ours_is_named(doctor):
    findings = doctor(PATH=Path(sys.executable).parent).findings
    assert "which does not use this environment's" in findings[0].message


def test_what_pip_has_replaced_or_added_for_cuda_is_named(doctor, prefix):
    shutil.rmtree(prefix / SITE / "torch-2.6.0.dist-info")
    write(prefix / SITE / "torchvision/__init__.py")
    write(prefix / SITE / "torchvision/version.py", "__version__ = '0.21.0+cu124'")
    replaced, added = doctor().findings
    assert (
        "`pip uninstall torch`, then `conda install --force-reinstall pytorch`" in replaced.message
    )
    assert (added.file, "built for CUDA" in added.message) == ("torchvision", True)


def test_a_library_that_was_cut_short_is_named(doctor, prefix):
    library = write(prefix / "lib/librocblas.so.5", "whole")
    add_package(prefix, "rocforge-rocblas-7.2.4-rocm72_gfx1100_h1_7", "lib/librocblas.so.5")
    write(library, "")
    assert summary(doctor()) == [("error", "files", "lib/librocblas.so.5")]


def test_a_compute_node_that_is_older_than_the_login_node_is_named(doctor, prefix):
    assert summary(doctor(glibc=(2, 17))) == [("error", "glibc", str(prefix))]


@pytest.mark.parametrize(("gpu", "served"), [("gfx1100", True), ("gfx1102", False)])
def test_a_set_with_a_hashed_name_is_known_by_its_files(doctor, prefix, gpu, served):
    (prefix / "conda-meta/rocm-gfx-2-gfx1100.json").unlink()
    add_package(prefix, "rocm-gfx-2-multi4x3fa9c1")
    files = (f"lib/libtorch/gpus/{name}" for name in ("gfx90a-xnack-", "gfx942", "gfx1030", gpu))
    add_package(prefix, "libtorch-2.6.0-rocm72_multi4x3fa9c1_h1_7", *files)
    assert doctor().verdicts[0].served == served


def test_the_audit_is_silent_on_what_nobody_loads_or_its_user_cannot_mend(doctor, prefix, tmp_path):
    make_library(prefix / "lib/libtorch_hip.so", targets=["gfx1100"], rpath="/home/builder/lib")
    older = make_library(tmp_path / "libamdhip64.so.6", version_script="hip_6.0 { answer; };")
    make_library(prefix / "lib/libamdhip64.so.7")
    plugin = prefix / SITE / "bitsandbytes/libbitsandbytes_rocm64.so"
    make_library(plugin, targets=["gfx90a"], needs=[older])
    diagnosis = doctor(audited_environment)
    assert (diagnosis.verdicts[0].served, diagnosis.findings) == (True, ())
    plugin.rename(plugin.with_name("_C.abi3.so"))
    assert doctor(audited_environment).verdicts[0].served is False
