"""The stand-ins that other tests build on do what they are said to."""

import os
import subprocess
import sys

import pytest

from rocforge.elf.bundles import read_bundles
from rocforge.elf.linkage import read_elf
from rocforge.suppliers.detect import find_installations
from support import amd
from support.standin_magma import standin_magma
from support.standin_rocm import copy_of, standin_rocm

pytestmark = pytest.mark.real


def targets_of(library):
    return {str(target) for bundle in read_bundles(library) for target in bundle.targets}


def test_every_fact_about_amd_names_its_source_or_says_that_it_is_inferred():
    rows = [row for name, table in amd.TABLES.items() if name != "source" for row in table]
    assert {key for row in rows for key in row["source"].split()} == set(amd.TABLES["source"])
    assert [row for row in rows if row["source"] == "none" and "inferred" not in row] == []


def test_a_moved_tree_compiles_a_kernel_without_namespaces(settings, tmp_path):
    tree = copy_of(standin_rocm(settings), tmp_path / "moved here")
    source, library = tmp_path / "kernel.cpp", tmp_path / "libkernel.so"
    source.write_text("#include <hip/hip_runtime.h>\n__global__ void k(int *x) { *x = 1; }\n")
    options = ["--amdgpu-target=gfx1030", "-shared", "-fPIC"]
    subprocess.run([tree / "bin/hipcc", *options, source, "-o", library], check=True)
    assert targets_of(library) == {"gfx1030"}
    assert "libamdhip64.so.5" in read_elf(library).needed


@pytest.mark.parametrize(
    ("version", "tinfo", "comgr", "hipblas", "rocblas"),
    [
        ("5.4.2", 6, "lib", "lib", "lib"),
        ("5.3.0", 5, "lib", "lib", "lib"),
        ("5.1.1", 5, "lib64", "hipblas/lib", "rocblas/lib"),
    ],
)
def test_each_variant_is_detected_and_loads(settings, version, tinfo, comgr, hipblas, rocblas):
    tree = standin_rocm(settings, version, tinfo=tinfo)
    found = find_installations({"PATH": str(tree / "bin")})[0]
    assert (found.root, str(found.version)) == (tree, version)

    libraries = [tree / comgr / "libamd_comgr.so.2", tree / hipblas / "libhipblas.so.0"]
    load = "import ctypes, os, sys; [ctypes.CDLL(path, os.RTLD_NOW) for path in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", load, *libraries], check=True)
    assert f"libtinfo.so.{tinfo}" in read_elf(libraries[0]).needed
    assert targets_of(tree / rocblas / "librocblas.so.0") == set(
        amd.describe(version).targets["math"]
    )


def test_the_magma_checkout_needs_python_to_generate_its_sources(tmp_path):
    release = standin_magma(tmp_path / "release")
    checkout = standin_magma(tmp_path / "checkout", generated=False)
    tools = tmp_path / "bin"
    tools.mkdir()
    make = ["make", "-C", checkout, "generate", "CMake.src.hip", f"PATH={tools}"]
    assert subprocess.run(make, capture_output=True, check=False).returncode != 0
    assert not (checkout / "CMake.src.hip").exists()

    (tools / "python").symlink_to(os.path.realpath(sys.executable))
    subprocess.run(make, capture_output=True, check=True)
    assert (checkout / "CMake.src.hip").read_text() == (release / "CMake.src.hip").read_text()
    assert len(list(checkout.glob("magmablas_hip/*.hip.cpp"))) == 2
