"""What our PyTorch adds, with a stand-in for the few names of torch that take part."""

import os
import subprocess
import sys
import tempfile
import zipfile
from types import SimpleNamespace

import pytest

from rocforge.settings import DATA
from support.elf import make_library
from support.stacks import write
from support.sysfs import NODES, make_sysfs

SENSORS = ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate")


@pytest.fixture
def torch(tmp_path, monkeypatch):
    """Takes the targets of the machine's GPUs, as HIP reports them. libtorch serves gfx1100."""
    package = tmp_path / "lib/python3.13/site-packages/torch"
    write(tmp_path / "lib/libtorch/gpus/gfx1100", b"gfx1100\n")
    write(tmp_path / "conda-meta/rocm-gfx-2-gfx1100.json")
    write(tmp_path / "conda-meta/rocm-gfx1100-2-gfx1100.json")
    (package / "lib").mkdir(parents=True)
    (package / "lib/libtorch_hip.so").symlink_to(write(tmp_path / "lib/libtorch_hip.so"))
    monkeypatch.setattr(os, "environ", {})

    def imported(*gpus, adding="served_gpus", start=lambda: None):
        devices = [SimpleNamespace(name="A card", gcnArchName=gpu) for gpu in gpus]
        cuda = SimpleNamespace(
            _get_device_properties=devices.__getitem__,
            _get_device_index=lambda device, optional: device or 0,
            device_count=devices.__len__,
            memory=SimpleNamespace(),
            **dict.fromkeys(("init", "check_error", *SENSORS), lambda *_: None),
        )
        module = SimpleNamespace(
            __file__=str(package / "__init__.py"),
            _C=SimpleNamespace(_cuda_init=start, _cuda_getDeviceCount=devices.__len__),
            cuda=cuda,
        )
        monkeypatch.setitem(sys.modules, "torch", module)
        namespace = {}
        exec((DATA / f"recipes/pytorch/{adding}.py").read_text(), namespace)
        namespace["_SYSFS"] = tmp_path / "sys"
        namespace["install"]()
        return module

    return imported


@pytest.mark.filterwarnings("error")
def test_a_served_gpu_starts_in_silence_and_extensions_are_compiled_for_it(torch):
    module = torch("gfx1100")
    module._C._cuda_init()
    assert module._C._cuda_getArchFlags() == "gfx1100"


def test_another_gpu_is_refused_with_the_commands_that_help(torch):
    with pytest.raises(RuntimeError, match=r"none for GPU 0 \(A card, gfx90a\)") as error:
        torch("gfx90a:sramecc+:xnack-")._C._cuda_init()
    assert str(error.value).splitlines()[1:] == [
        "  conda remove --force rocm-gfx1100",
        "  conda install -c CHANNEL -c conda-forge pytorch-rocm rocm-gfx90a",
    ]


def test_an_integrated_gpu_is_an_error_only_where_it_would_be_the_default(torch):
    with pytest.raises(RuntimeError, match="set HIP_VISIBLE_DEVICES=1"):
        torch("gfx1036", "gfx1100")._C._cuda_init()
    with pytest.warns(UserWarning, match="none for GPU 1.*set HIP_VISIBLE_DEVICES=0"):
        torch("gfx1100", "gfx1036")._C._cuda_init()


def test_a_gpu_that_does_not_start_leads_to_the_doctor(torch, tmp_path):
    def start():
        raise RuntimeError("No HIP GPUs are available")

    doctor = write(tmp_path / "bin/rocforge-doctor")
    with pytest.raises(RuntimeError, match=f"are available\nTo find the cause, run {doctor}"):
        torch(start=start)._C._cuda_init()


def test_an_override_that_was_left_in_the_shell_is_named(torch):
    os.environ["HSA_OVERRIDE_GFX_VERSION"] = "10.3.0"
    with pytest.raises(RuntimeError, match=r"HSA_OVERRIDE_GFX_VERSION .* Unset it"):
        torch("gfx1030")._C._cuda_init()


@pytest.mark.parametrize(("own", "expected"), [({}, "11.0.0"), ({"OVERRIDE": "mine"}, "mine")])
def test_a_selector_s_variable_is_set_without_activation(torch, tmp_path, own, expected):
    write(tmp_path / "etc/conda/env_vars.d/rocm-gfx1101.json", b'{"OVERRIDE": "11.0.0"}')
    os.environ.update(own)
    torch()
    assert os.environ["OVERRIDE"] == expected


@pytest.mark.parametrize("name", ["TMPDIR", "TEMP"])
def test_comgr_gets_a_temporary_folder_that_exists(torch, tmp_path, name):
    os.environ[name] = str(tmp_path / "an old job's")
    with pytest.warns(UserWarning, match="an old job's, so TMPDIR is now"):
        torch(adding="compute_node")._C._cuda_init()
    assert os.environ["TMPDIR"] == tempfile.gettempdir()


def test_comgr_is_kept_from_another_rocm_s_device_libraries(torch):
    os.environ["HIP_DEVICE_LIB_PATH"] = "/opt/rocm-5.7.1/amdgcn/bitcode"
    with pytest.warns(UserWarning, match="HIP_DEVICE_LIB_PATH has been unset"):
        torch(adding="compute_node")._C._cuda_init()
    assert "HIP_DEVICE_LIB_PATH" not in os.environ


@pytest.mark.filterwarnings("error")
def test_a_healthy_shell_is_left_as_it_is(torch, tmp_path):
    os.environ.update(HOME=str(tmp_path), TMPDIR=str(tmp_path), TMP="/gone")
    healthy = dict(os.environ)
    torch(adding="compute_node")._C._cuda_init()
    assert os.environ == healthy


@pytest.mark.parametrize(("mode", "is_taken"), [(0o700, True), (0o777, False)])
def test_triton_gets_a_private_home_where_the_user_s_is_closed(
    torch, tmp_path, monkeypatch, mode, is_taken
):
    os.environ["HOME"] = str(write(tmp_path / "not a folder"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (usual := tmp_path / f"triton-{os.geteuid()}").mkdir()
    usual.chmod(mode)
    torch(adding="compute_node")
    home = tmp_path / os.environ["TRITON_HOME"]
    assert (home == usual, home.stat().st_mode & 0o777) == (is_taken, 0o700)


def test_sensors_are_those_of_the_card_that_hip_means(torch, tmp_path):
    """HIP's GPU 0 is the machine's second card, as it is in a job that was given only that."""
    source = """char *strcpy();
        int hipDeviceGetPCIBusId(char *address) { strcpy(address, "0000:02:00.0"); return 0; }"""
    make_library(tmp_path / "lib/libtorch_hip.so", source=source)
    sysfs = make_sysfs(tmp_path / "sys", 110000, 110000)
    files = {
        "bus/pci/devices/0000:01:00.0/gpu_busy_percent": 3,
        "bus/pci/devices/0000:02:00.0/gpu_busy_percent": 97,
        "bus/pci/devices/0000:02:00.0/hwmon/hwmon4/temp1_input": 54_000,
        "bus/pci/devices/0000:02:00.0/hwmon/hwmon4/temp2_input": 71_000,
        "bus/pci/devices/0000:02:00.0/hwmon/hwmon4/power1_input": 250_000_000,
        "bus/pci/devices/0000:02:00.0/hwmon/hwmon4/freq1_input": 2_300_000_000,
        f"{NODES}/2/gpu_id": 222,
        "class/kfd/kfd/proc/41/vram_111": 1 << 20,
        "class/kfd/kfd/proc/41/vram_222": 0,
        "class/kfd/kfd/proc/42/vram_222": 3 << 20,
    }
    for name, number in files.items():
        write(sysfs / name, b"%d\n" % number)
    cuda = torch("gfx1100", adding="sensors").cuda
    readings = (cuda.utilization(), cuda.temperature(0), cuda.power_draw(), cuda.clock_rate())
    assert readings == (97, 71, 250_000, 2300)
    assert " ".join(cuda.list_gpu_processes().split()) == (
        "GPU:0 process 42 uses 3.000 MB GPU memory"
    )
    with pytest.raises(RuntimeError, match="mem_busy_percent cannot be read"):
        cuda.memory_usage()
    with pytest.raises(RuntimeError, match="no GPU 1"):
        cuda.utilization(1)


def run_link_script(name, prefix):
    script = DATA / f"recipes/pytorch-rocm/{name}.sh"
    subprocess.run(["sh", script], env={"PREFIX": prefix, "PATH": os.defpath}, check=True)


def test_pip_refuses_a_torchvision_that_would_replace_our_torch(tmp_path):
    for name, needs in {"timm": "torchvision", "torchvision": "torch==9", "torch": "timm"}.items():
        with zipfile.ZipFile(tmp_path / f"{name}-9-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 9\nRequires-Dist: {needs}\n"
            wheel.writestr(f"{name}-9.dist-info/METADATA", metadata)
            wheel.writestr(f"{name}-9.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    run_link_script("post-link", tmp_path)
    result = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", "-f", tmp_path, "timm"],
        env={"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_CONSTRAINT": os.devnull},
        capture_output=True,
        text=True,
    )
    assert "No matching distribution found for torchvision" in result.stderr


@pytest.mark.parametrize(
    ("own", "is_guarded"),
    [
        (b"[global]\r\ntimeout = 9", True),
        (b"[install]\n  pre = true\n", False),
        (b"[global]\nno_binary = mpi4py\n", False),
    ],
)
def test_a_user_s_settings_for_pip_are_kept(tmp_path, own, is_guarded):
    settings = write(tmp_path / "pip.conf", own)
    run_link_script("post-link", tmp_path)
    assert settings.read_bytes().startswith(own)
    assert (b"torchvision" in settings.read_bytes()) == is_guarded
    run_link_script("pre-unlink", tmp_path)
    assert settings.read_bytes() == own
