import json
import os
import shlex

import pytest

from rocforge.catalog.targets import PROCESSORS, GpuTarget
from rocforge.system.gpus import Gpu
from rocforge.verify.doctor import diagnose
from rocforge.verify.doctor.machine import Machine
from rocforge.verify.doctor.overrides import stand_in
from support.elf import make_library
from support.stacks import install, make_tensile, summary, write
from support.sysfs import add_card, make_sysfs

COMMAND = "conda install -c ours -c conda-forge pytorch-rocm"


@pytest.fixture
def doctor(tmp_path):
    def run(*versions, prefix=None, glibc=(2, 43), compute_units=None, **environment):
        sysfs = tmp_path / "sys"
        if not sysfs.exists():
            make_sysfs(sysfs, *versions, compute_units=compute_units)
        return diagnose(Machine(sysfs, glibc, environment), "ours", prefix)

    return run


@pytest.fixture
def stack(tmp_path):
    def make(*targets):
        make_library(tmp_path / "env/lib/libtorch_hip.so", targets=targets)
        return install(tmp_path / "env")

    return make


def test_the_install_command_selects_the_gpu(doctor):
    diagnosis = doctor(110000, 110000)
    assert (diagnosis.install, diagnosis.install_for_all) == (f"{COMMAND} rocm-gfx1100", None)
    assert diagnosis.findings == ()
    assert "6.4" in diagnosis.verdicts[0].choice.versions
    assert "5.3" not in diagnosis.verdicts[0].choice.versions


def test_a_card_wins_over_a_newer_processors_own_gpu(doctor):
    diagnosis = doctor(110500, 100300, compute_units=[16, 80])
    assert diagnosis.install == f"{COMMAND} rocm-gfx1030"
    assert diagnosis.install_for_all == f"CONDA_OVERRIDE_AMDGPU_ARCH= {COMMAND}"


def test_a_gpu_that_no_release_serves_gets_its_stand_ins_packages(doctor):
    diagnosis = doctor(100301)
    assert diagnosis.install == f"{COMMAND} rocm-gfx1030"
    assert diagnosis.verdicts[0].override == "HSA_OVERRIDE_GFX_VERSION=10.3.0"
    assert diagnosis.passed


def test_a_gpu_from_the_future_gets_no_command(doctor):
    diagnosis = doctor(130000)
    assert (diagnosis.install, diagnosis.passed) == (None, False)


def test_an_override_is_advised_for_the_one_gpu_that_needs_it(doctor, stack):
    prefix = stack("gfx1200", "gfx1030")
    first, second = doctor(120000, 100302, prefix=prefix).verdicts
    assert (first.served, first.override) == (True, None)
    assert (second.served, second.override) == (False, "HSA_OVERRIDE_GFX_VERSION_2=10.3.0")
    mended = doctor(prefix=prefix, HSA_OVERRIDE_GFX_VERSION_2="10.3.0")
    assert ([verdict.served for verdict in mended.verdicts], mended.findings) == ([True, True], ())


def test_a_runtime_with_no_numbered_variable_must_hide_the_other_gpus(doctor, stack):
    prefix = stack("gfx1100", "gfx1030")
    source = 'const char *name = "HSA_OVERRIDE_GFX_VERSION";'
    make_library(prefix / "lib/libhsakmt.so.1", source=source)
    _, second = doctor(110000, 100302, prefix=prefix, HSA_OVERRIDE_GFX_VERSION_2="10.3.0").verdicts
    assert second.override == "ROCR_VISIBLE_DEVICES=1 HSA_OVERRIDE_GFX_VERSION=10.3.0"
    advised = dict(word.split("=") for word in second.override.split())
    assert doctor(prefix=prefix, **advised).findings == ()


@pytest.mark.parametrize(
    ("version", "code"), [(110000, "gfx1030"), (90010, "gfx908"), (100302, "gfx1010")]
)
def test_no_override_is_advised_across_instruction_sets(doctor, stack, version, code):
    diagnosis = doctor(version, prefix=stack(code))
    assert (diagnosis.verdicts[0].override, diagnosis.passed) == (None, False)


def test_every_stand_in_is_of_the_same_family():
    gpus = [Gpu(GpuTarget(name), 1, 1, "", None) for name in PROCESSORS]
    pairs = [(gpu.target, stand_in(gpu)) for gpu in gpus if stand_in(gpu)]
    assert pairs
    assert all(real.version[:2] == other.version[:2] for real, other in pairs)


@pytest.mark.parametrize("value", ["10.3.0", "gfx1200", "12.0", ""])
def test_a_harmful_override_in_force_is_an_error(doctor, value):
    diagnosis = doctor(120000, HSA_OVERRIDE_GFX_VERSION=value)
    assert summary(diagnosis) == [("error", "override", "0000:01:00.0")]


def test_the_layer_at_fault_is_named(doctor, stack):
    prefix = stack("gfx90a", "gfx1100")
    make_tensile(prefix / "lib/rocblas/library", "gfx1100")
    make_tensile(prefix / "lib/hipblaslt/library", "gfx942")
    diagnosis = doctor(90010, 110000, prefix=prefix)
    assert [item.at_fault for item in diagnosis.verdicts] == [("lib/rocblas/library",), ()]
    (finding,) = diagnosis.findings
    assert "not served by lib/rocblas/library. Install rocm-gfx90a" in finding.message


def test_an_environment_with_no_gpu_code_serves_nothing(tmp_path, doctor):
    diagnosis = doctor(90010, prefix=install(tmp_path / "env", files=[]))
    assert (diagnosis.verdicts[0].served, diagnosis.passed) == (False, False)


def test_the_audits_other_faults_are_passed_on(doctor, stack):
    prefix = stack("gfx90a")
    make_library(prefix / "lib/liba.so", flags=["-Wl,-z,execstack"])
    assert summary(doctor(90010, prefix=prefix)) == [("error", "executable-stack", "lib/liba.so")]


@pytest.mark.parametrize(
    ("glibc", "severities"), [((2, 43), []), ((2, 35), ["warning"]), ((2, 12), ["error"])]
)
def test_glibc_is_compared_with_the_releases(doctor, glibc, severities):
    assert [finding.severity for finding in doctor(90010, glibc=glibc).findings] == severities


@pytest.mark.parametrize("glibc", [(2, 1), None])
def test_glibc_is_compared_with_the_environment(doctor, stack, glibc):
    prefix = stack("gfx90a")
    make_library(prefix / "lib/liba.so", source='int puts(); int f(void) { return puts(""); }')
    (finding,) = doctor(90010, prefix=prefix, glibc=glibc).findings
    assert (finding.severity, finding.check) == ("error", "glibc")


@pytest.mark.parametrize(
    ("driver", "advice"), [(None, "modprobe amdgpu"), ("vfio-pci", "vfio-pci"), ("amdgpu", "kfd")]
)
def test_a_card_that_cannot_compute_says_why(tmp_path, doctor, driver, advice):
    add_card(tmp_path / "sys", "0000:03:00.0", driver)
    (finding,) = doctor().findings
    assert (finding.severity, finding.file, advice in finding.message) == (
        "error",
        "0000:03:00.0",
        True,
    )


def test_the_devices_must_exist_and_be_open_to_the_user(tmp_path, doctor, monkeypatch):
    kfd, render = write(tmp_path / "dev/kfd"), tmp_path / "dev/dri/renderD128"
    assert summary(doctor(90010)) == [("error", "permissions", str(render))]
    write(render)
    assert doctor().findings == ()
    kfd.chmod(0o660)
    if os.getegid() == 0:
        os.chown(kfd, -1, 1)
    # root may open anything, so the kernel's refusal is stood in for.
    monkeypatch.setattr(os, "access", lambda path, mode: path != kfd)
    (finding,) = doctor().findings
    assert finding.file == str(kfd)
    assert "usermod -aG" in finding.message or "--group-add" in finding.message


@pytest.fixture
def plain_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HSA_", "ROCR_"))]:
        monkeypatch.delenv(name)


def test_the_command_prints_something_to_paste(tmp_path, cli, plain_shell):
    sysfs = make_sysfs(tmp_path / "sys", 90010)
    code, out, _ = cli("doctor", "--sysfs", sysfs, "--channel", "/my channel; rm")
    (line,) = [line for line in out.splitlines() if "conda install" in line]
    assert shlex.split(line)[3:] == [
        "/my channel; rm",
        *["-c", "conda-forge", "pytorch-rocm", "rocm-gfx90a"],
    ]
    assert (code, out.splitlines()[1].split()[:2]) == (0, ["0", "gfx90a"])


def test_json_has_each_gpus_verdict(tmp_path, cli, stack, plain_shell):
    sysfs = make_sysfs(tmp_path / "sys", 100302)
    code, out, _ = cli("doctor", "--sysfs", sysfs, "--prefix", stack("gfx1030"), "--json")
    (gpu,) = json.loads(out)["gpus"]
    assert (code, gpu["target"], gpu["served"]) == (1, "gfx1032", False)
    assert gpu["at_fault"] == ["lib/libtorch_hip.so"]
    assert gpu["override"] == "HSA_OVERRIDE_GFX_VERSION=10.3.0"


def test_no_gpu_is_a_fault_and_a_wrong_folder_is_bad_input(tmp_path, cli):
    code, out, _ = cli("doctor", "--sysfs", tmp_path)
    assert (code, "No AMD GPU" in out) == (1, True)
    assert cli("doctor", "--sysfs", tmp_path / "absent")[0] == 2
    assert cli("doctor", "--sysfs", tmp_path, "--prefix", tmp_path / "absent")[0] == 2
