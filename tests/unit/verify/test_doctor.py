import grp
import json
import os
from pathlib import Path

import pytest

from rocforge.catalog.cards import CARDS
from rocforge.catalog.loading import builtin_catalog
from rocforge.doctor import diagnose
from rocforge.doctor.advice import KnownReleases, releases_in
from rocforge.doctor.audited import audited_environment
from rocforge.doctor.machine import Machine
from rocforge.errors import InputError
from rocforge.recipe.base_packages import mutex_recipes
from support.elf import make_library
from support.graphs import graph_of
from support.stacks import install, make_tensile, summary, write
from support.sysfs import NODES, add_card, make_sysfs, withhold

COMMAND = "conda install -c ours -c conda-forge pytorch-rocm"


@pytest.fixture
def doctor(tmp_path):
    def run(*versions, prefix=None, glibc=(2, 43), compute_units=None, **environment):
        sysfs = tmp_path / "sys"
        if not sysfs.exists():
            make_sysfs(sysfs, *versions, compute_units=compute_units)
        return diagnose(
            Machine(sysfs, glibc, environment),
            KnownReleases(releases_in(builtin_catalog()), glibc, "ours"),
            prefix and audited_environment(prefix),
        )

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
    assert "6.4" in diagnosis.verdicts[0].choice.releases
    assert "5.3" not in diagnosis.verdicts[0].choice.releases


def test_a_card_wins_over_a_newer_processors_own_gpu(doctor):
    diagnosis = doctor(110500, 100300, compute_units=[16, 80])
    assert diagnosis.install == f"{COMMAND} rocm-gfx1030"
    assert diagnosis.install_for_all == f"CONDA_OVERRIDE_AMDGPU_ARCH= {COMMAND}"


def test_a_card_that_runs_another_s_code_has_a_selector_of_its_own(doctor):
    diagnosis = doctor(100301, 100305, compute_units=[40, 12])
    assert diagnosis.install == f"{COMMAND} rocm-gfx1031"
    assert diagnosis.verdicts[0].override == "HSA_OVERRIDE_GFX_VERSION=10.3.0"
    assert diagnosis.findings == ()


def test_its_selector_is_not_advised_blindly_beside_a_gpu_that_it_would_hang(doctor):
    findings = doctor(100301, 90012, compute_units=[40, 8]).findings
    assert "rocm-gfx1030 instead and set HSA_OVERRIDE_GFX_VERSION_1=10.3.0" in findings[0].message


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
    assert "make another environment with rocm-gfx90a" in finding.message
    (finding,) = doctor(prefix=prefix, ROCR_VISIBLE_DEVICES="0").findings
    assert "not served by lib/rocblas/library. Install rocm-gfx90a" in finding.message


def test_an_environment_with_no_gpu_code_serves_nothing(tmp_path, doctor):
    diagnosis = doctor(90010, prefix=install(tmp_path / "env", files=[]))
    assert (diagnosis.verdicts[0].served, diagnosis.passed) == (False, False)


def test_the_audits_other_faults_are_passed_on(doctor, stack):
    prefix = stack("gfx90a")
    make_library(prefix / "lib/liba.so", flags=["-Wl,-z,execstack"])
    assert summary(doctor(90010, prefix=prefix)) == [("error", "executable-stack", "lib/liba.so")]


@pytest.mark.parametrize(("glibc", "severities"), [((2, 28), []), ((2, 12), ["error"])])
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


def test_the_devices_must_exist(tmp_path, doctor):
    render = tmp_path / "dev/dri/renderD128"
    write(tmp_path / "dev/kfd")
    assert summary(doctor(90010)) == [("error", "permissions", str(render))]
    write(render)
    assert doctor().findings == ()


@pytest.mark.parametrize(
    ("group", "mode", "mark", "user", "advice"),
    [
        (110, 0o660, None, "ada", "usermod -aG render"),
        (110, 0o660, None, "member", "Log in again"),
        (110, 0o660, ".dockerenv", "ada", "--group-add 110"),
        (111, 0o660, None, "ada", "--group-add 111"),
        (65534, 0o660, "run/.containerenv", "root", "--group-add keep-groups"),
        (110, 0o600, None, "ada", "udev"),
    ],
)
def test_a_closed_device_says_how_to_open_it(
    tmp_path, doctor, monkeypatch, group, mode, mark, user, advice
):
    kfd = write(tmp_path / "dev/kfd")
    write(tmp_path / "dev/dri/renderD128")
    if mark:
        write(tmp_path / mark)
    # Only root can give a file away, and root may open anything, so both are stood in for.
    status, real_stat = os.stat_result((mode, 0, 0, 1, 0, group, 0, 0, 0, 0)), Path.stat
    groups = {110: grp.struct_group(("render", "x", 110, ["member"]))}
    monkeypatch.setattr(Path, "stat", lambda p, **k: status if p == kfd else real_stat(p, **k))
    monkeypatch.setattr(os, "access", lambda path, mode: path != kfd)
    monkeypatch.setattr(grp, "getgrgid", groups.__getitem__)
    (finding,) = doctor(90010, USER=user).findings
    assert (finding.file, advice in finding.message) == (str(kfd), True)


def test_an_integrated_gpu_is_hidden_and_gets_no_selector(doctor, stack):
    before = doctor(100306, 110000, compute_units=[2, 96])
    assert (before.install, before.install_for_all) == (f"{COMMAND} rocm-gfx1100", None)
    prefix = stack("gfx1100")
    for diagnosis in (before, doctor(prefix=prefix)):
        (finding,) = diagnosis.findings
        assert finding.message.endswith("set ROCR_VISIBLE_DEVICES=1.")
        assert "rocm-gfx" not in finding.message
    assert doctor(prefix=prefix, ROCR_VISIBLE_DEVICES="1").findings == ()
    assert doctor(prefix=prefix, HIP_VISIBLE_DEVICES="1").findings == ()
    (finding,) = doctor(HIP_VISIBLE_DEVICES="1,0").findings
    assert finding.message.endswith("DEVICES=1, and unset HIP_VISIBLE_DEVICES.")


def test_the_install_command_is_for_a_visible_gpu(doctor):
    diagnosis = doctor(110000, 90010, compute_units=[96, 104], ROCR_VISIBLE_DEVICES="0")
    assert (diagnosis.install, diagnosis.install_for_all) == (f"{COMMAND} rocm-gfx1100", None)


@pytest.mark.parametrize("hidden_by", ["a job", "a container"])
def test_gpus_are_numbered_among_those_that_rocr_can_open(tmp_path, doctor, stack, hidden_by):
    sysfs = make_sysfs(tmp_path / "sys", 90010, 120000, 100302)
    if hidden_by == "a job":
        withhold(sysfs, 1)
    else:
        for name in ("kfd", "dri/renderD129", "dri/renderD130"):
            write(tmp_path / "dev" / name)
    prefix = stack("gfx1200", "gfx1030")
    last = doctor(prefix=prefix).verdicts[-1]
    assert (last.device.number, last.override) == (1, "HSA_OVERRIDE_GFX_VERSION_2=10.3.0")
    assert doctor(prefix=prefix, HSA_OVERRIDE_GFX_VERSION_2="10.3.0").findings == ()
    unread = doctor(prefix=prefix, HSA_OVERRIDE_GFX_VERSION_3="10.3.0")
    assert ("warning", "override", "HSA_OVERRIDE_GFX_VERSION_3") in summary(unread)


def test_a_job_that_was_given_no_gpu_is_told_so(tmp_path, doctor):
    withhold(make_sysfs(tmp_path / "sys", 90010), 1)
    (finding,) = doctor().findings
    assert (finding.severity, "--gpus=1" in finding.message) == ("error", True)


# HIP 6.4 and 7.2 gave these answers on three dry-run GPUs.
@pytest.mark.parametrize(
    ("value", "with_rocr", "with_hip"),
    [
        ("", [], []),
        ("5", [], []),
        ("-1", [], []),
        ("all", [], []),
        ("0;1", [], []),
        ("2,0", [0, 2], [0, 2]),
        ("1,", [1], [1]),
        ("0,0,1", [0], [0, 1]),
        ("1, 2", [1, 2], [1]),
        ("01", [1], []),
        ("0,5,1", [0], [0]),
        ("GPU-ab02", [1], [1]),
        ("gpu-ab02", [1], []),
        ("GPU-ab", [], [0]),
    ],
)
def test_lists_of_gpus_are_read_as_the_runtime_reads_them(
    tmp_path, doctor, value, with_rocr, with_hip
):
    sysfs = make_sysfs(tmp_path / "sys", 90010, 90010, 90010)
    for node in (1, 2, 3):
        with (sysfs / NODES / f"{node}/properties").open("a") as properties:
            print("unique_id", 0xAB00 + node << 48, file=properties)
    for runtime, expected in (("ROCR", with_rocr), ("HIP", with_hip), ("CUDA", with_hip)):
        diagnosis = doctor(**{(name := f"{runtime}_VISIBLE_DEVICES"): value})
        assert [v.device.number for v in diagnosis.verdicts if not v.device.hidden_by] == expected
        assert (("error", "visibility", name) in summary(diagnosis)) == (not expected)


def test_hips_list_counts_among_the_gpus_that_rocr_leaves(doctor):
    (finding,) = doctor(90010, 90010, ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="1").findings
    assert "hides every GPU. It can name only GPU 0, since" in finding.message
    assert not doctor(ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="0,0").passed


def test_a_malformed_override_stops_rocr_even_on_a_hidden_gpu(doctor):
    diagnosis = doctor(90010, 90010, ROCR_VISIBLE_DEVICES="0", HSA_OVERRIDE_GFX_VERSION_2="x")
    assert summary(diagnosis) == [("error", "override", "0000:02:00.0")]


@pytest.mark.parametrize(("hip", "passed"), [("5.6", True), ("6.1", False), ("6.4", True)])
def test_some_hips_cannot_load_from_a_path_with_a_space(tmp_path, doctor, hip, passed):
    prefix = tmp_path / "my env"
    make_library(prefix / "lib/libtorch_hip.so", targets=["gfx90a"])
    make_library(prefix / "lib/libamdhip64.so", version_script=f"hip_{hip} {{ answer; }};")
    (tmp_path / "link").symlink_to(install(prefix))
    expected = [] if passed else [("error", "prefix", str(prefix))]
    assert summary(doctor(90010, prefix=tmp_path / "link")) == expected


def test_variables_that_ask_for_other_kernels_are_named(tmp_path, doctor, stack):
    prefix, name = stack("gfx90a:xnack-"), "ROCBLAS_TENSILE_LIBPATH"
    (finding,) = doctor(90010, prefix=prefix, HSA_XNACK="1").findings
    assert (finding.severity, "HSA_XNACK=1" in finding.message) == ("error", True)
    for folder, severity in ((tmp_path / "absent", "error"), (tmp_path, "warning")):
        assert summary(doctor(prefix=prefix, **{name: str(folder)})) == [(severity, "prefix", name)]


@pytest.fixture
def plain_shell(monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("HSA_", "ROCR_", "HIP_", "CUDA_"))
    ]:
        monkeypatch.delenv(name)


def test_the_command_names_the_cards_and_prints_something_to_paste(tmp_path, cli, plain_shell):
    code, out, _ = cli("doctor", "--sysfs", make_sysfs(tmp_path / "sys", 90010))
    assert (code, out.splitlines()[1].split()[:2]) == (0, ["0", "gfx90a"])
    assert "\ngfx90a: Instinct MI250X, Instinct MI250, Instinct MI210\n" in out
    assert "\n  conda install -c CHANNEL -c conda-forge pytorch-rocm rocm-gfx90a\n" in out


def test_a_card_can_be_named_on_a_machine_that_has_none(tmp_path, cli):
    for card in {card.target: card for card in CARDS}.values():
        _, out, _ = cli("doctor", "--sysfs", tmp_path, "--arch", card.name, "--json")
        (gpu,) = json.loads(out)["gpus"]
        assert (gpu["target"], card.name in gpu["cards"]) == (str(card.target), True)
    code, out, _ = cli("doctor", "--sysfs", tmp_path, "--arch", "rx 6700 xt")
    assert (code, "pytorch-rocm rocm-gfx1031\n" in out, "OVERRIDE" in out) == (0, True, False)
    assert cli("doctor", "--sysfs", tmp_path, "--arch", "MI100, MI210")[0] == 2


@pytest.mark.parametrize("rocm", ["5.5", "7.2"])
def test_plan_and_the_doctor_agree_on_every_card(rocm):
    known = KnownReleases(releases_in(builtin_catalog()), None)
    for gpu in {card.target for card in CARDS}:
        try:
            built = {r.name for r in mutex_recipes(graph_of(rocm, arch=str(gpu)).stack)}
        except InputError:
            built = set()
        choice = known.choose(gpu)
        assert (rocm in choice.releases, choice.selector in built) == (bool(built),) * 2, gpu


def test_wsl_is_told_from_a_machine_with_no_gpu(tmp_path, cli):
    write(tmp_path / "dev/dxg")
    (sysfs := tmp_path / "sys").mkdir()
    code, out, _ = cli("doctor", "--sysfs", sysfs)
    assert (code, "This is WSL" in out, "No AMD GPU" in out) == (1, True, False)
    code, out, _ = cli("doctor", "--sysfs", sysfs, "--arch", "RX 7900 XTX")
    assert (code, "This is WSL" in out, "pytorch-rocm rocm-gfx1100" in out) == (0, True, True)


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
