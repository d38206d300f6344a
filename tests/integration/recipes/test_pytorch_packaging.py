"""package.py, on small stand-ins for PyTorch's libraries."""

import os
import shutil
import subprocess
import sys

import pytest

from rocforge.catalog.loading import load_catalog
from rocforge.catalog.targets import parse_targets
from rocforge.elf.kernel_data import target_of
from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from support.boms import valid_bom
from support.elf import make_library
from support.graphs import graph_of, recipes_for

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def prefix(settings, tmp_path_factory):
    """The three packages of a build for two GPUs, made in one prefix and then moved."""
    folder = tmp_path_factory.mktemp("pytorch")
    torch, place = folder / "work/torch", folder / "built"
    onnx = make_library(folder / "rocm/lib/libonnx.so.1", source="int onnx = 42;")
    cpu = make_library(torch / "lib/libtorch_cpu.so", needs=[onnx])
    make_library(torch / "lib/libtorch_hip.so", targets=["gfx90a", "gfx1100"], needs=[cpu])
    for name in load_catalog().components["pytorch"].libraries:
        if not (torch / "lib" / name).exists():
            make_library(torch / "lib" / name)
    roctx = make_library(folder / "rocm/lib/libroctx64.so.4")
    bindings = make_library(torch / "lib/libtorch_python.so", needs=[cpu, onnx, roctx])
    source = "extern int onnx; int ask(void) { return onnx; }"
    make_library(torch / "_C.so", source=source, needs=[bindings])
    for name in ("ATen", "c10", "caffe2", "torch", "fmt"):
        (torch / "include" / name).mkdir(parents=True)
        (torch / "include" / name / "a.h").write_text(name)
    for name in ("ATen", "Caffe2", "Torch"):
        (torch / "share/cmake" / name).mkdir(parents=True)
    (torch / "share/cmake/ATen/ATenConfig.cmake").write_text(
        f'set(ATEN_INCLUDE_DIR "{torch}/include")'
    )

    (torch / "cuda").mkdir()
    (torch / "cuda/__init__.py").write_text("")

    site = place / "lib/python3.12/site-packages"
    shutil.copytree(torch, site / "torch")
    (place / "include/pybind11").mkdir(parents=True)
    (place / "include/pybind11/pybind11.h").write_text("of the host environment")
    recipes = recipes_for(graph_of("6.4", "pytorch"))
    recipe = next(recipe for recipe in recipes if recipe.name == "libtorch-host").write(folder)
    tools = tool_environment(["patchelf=0.17.2"], settings, Progress())
    variables = {
        "PATH": f"{tools}/bin:{os.environ['PATH']}",
        "RECIPE_DIR": recipe,
        "SRC_DIR": torch.parent,
        "PREFIX": place,
        "SP_DIR": site,
        "ROCM_PATH": folder / "rocm",
        "OWN_TESTS": "test_*.py",
        "GPU_TARGETS": "gfx90a:xnack-,gfx1100",
    }
    for name in ("libtorch-host", "libtorch", "pytorch"):
        command = [sys.executable, recipe / "package.py", name, recipe / "repack.json"]
        subprocess.run(command, env=variables, check=True)
    shutil.rmtree(torch)
    shutil.rmtree(folder / "rocm")
    return place.rename(folder / "moved")


def test_the_extension_loads_one_copy_of_each_library_from_any_prefix(prefix):
    code = (
        "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).ask(), open('/proc/self/maps').read())"
    )
    extension = prefix / "lib/python3.12/site-packages/torch/_C.so"
    words = subprocess.check_output([sys.executable, "-c", code, extension], text=True).split()
    assert words[0] == "42"
    assert {word for word in words if "libonnx" in word or "libtorch_cpu" in word} == {
        f"{prefix}/lib/libtorch_cpu.so",
        f"{prefix}/lib/rocforge/pytorch/libonnx.so.1",
    }


def test_libtorch_lists_its_gpus_in_files_that_pruning_can_filter(prefix):
    listed = {path.read_text(): target_of(path.name) for path in prefix.glob("lib/libtorch/gpus/*")}
    assert listed == {f"{gpu}\n": gpu for gpu in parse_targets("gfx90a:xnack- gfx1100")}


def test_python_s_package_links_to_libtorch_s_files(prefix):
    torch = prefix / "lib/python3.12/site-packages/torch"
    for name in ("lib/libtorch_hip.so", "include/ATen/a.h", "share/cmake/Torch"):
        assert (torch / name).resolve(strict=True) == prefix / name


def test_extensions_find_the_pybind11_that_pytorch_was_built_with(prefix):
    header = prefix / "lib/python3.12/site-packages/torch/include/pybind11/pybind11.h"
    assert (header.is_symlink(), header.read_text()) == (False, "of the host environment")


def test_cmake_is_told_the_abi_and_nothing_of_the_build_machine(prefix):
    config = (prefix / "share/cmake/Torch/TorchConfig.cmake").read_text()
    assert "-D_GLIBCXX_USE_CXX11_ABI=1" in config
    assert "find_package(Caffe2" not in config
    aten = (prefix / "share/cmake/ATen/ATenConfig.cmake").read_text()
    assert aten == 'set(ATEN_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include")'


def test_a_submodule_s_headers_stay_out_of_the_prefix(prefix):
    assert not (prefix / "include/fmt").exists()
    assert (prefix / "lib/python3.12/site-packages/torch/include/fmt/a.h").is_file()


def test_the_vendored_libraries_are_in_the_bill_of_materials(prefix):
    listed = valid_bom(prefix / "share/licenses/libtorch-host/bom.cdx.json")
    assert {"pytorch", "libonnx", "libroctx64"} < listed.keys()
    assert listed["libonnx"]["licence"] == "Apache-2.0"
