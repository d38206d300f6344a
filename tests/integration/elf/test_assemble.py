"""A repackaged library, loaded from an environment that has other packages too."""

import subprocess
import sys
from dataclasses import replace

import pytest
from msgspec import msgpack

from rocforge.catalog.model import Supplier
from rocforge.catalog.targets import parse_targets
from rocforge.elf.bundles import read_bundles
from rocforge.elf.linkage import read_elf
from rocforge.progress import Progress
from rocforge.repack.assemble import assemble
from rocforge.repack.selection import Tree, select
from rocforge.suppliers.measure import repack_spec_for
from rocforge.system.conda import PATCHELF, tool_environment
from support.bundles import device_id, unpack_bundle
from support.code_objects import code_object
from support.elf import make_library
from support.graphs import graph_of

pytestmark = pytest.mark.real


@pytest.fixture
def lib(settings, tmp_path):
    """conda-forge's libllvm22 has the soname of Debian's, and lacks some of its targets."""
    rocm, prefix = tmp_path / "rocm", tmp_path / "prefix"
    llvm = make_library(rocm / "lib/libLLVM.so.22.1", source="int xtensa = 42;")
    source = "extern int xtensa; int ask(void) { return xtensa; }"
    make_library(rocm / "lib/libamd_comgr.so.3", source=source, needs=[llvm])
    order = repack_spec_for(graph_of("6.4")["comgr"], [], {"libLLVM*": ""})
    patchelf = tool_environment([PATCHELF], settings, Progress()) / "bin/patchelf"
    assemble(select(order, Tree(rocm)), order, prefix, None, patchelf)
    make_library(prefix / "lib/libLLVM.so.22.1")
    return prefix / "lib"


@pytest.mark.parametrize("loaded_before", [[], ["libLLVM.so.22.1"]])
def test_comgr_loads_its_own_llvm_beside_another(lib, loaded_before):
    code = "import ctypes, sys; print([*map(ctypes.CDLL, sys.argv[1:])][-1].ask())"
    libraries = [lib / name for name in (*loaded_before, "libamd_comgr.so")]
    assert subprocess.check_output([sys.executable, "-c", code, *libraries], text=True) == "42\n"


def test_a_program_links_comgr_with_another_llvm_on_its_run_path(lib, tmp_path):
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text("int ask(void); int main(void) { return ask(); }")
    flags = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lamd_comgr"]
    subprocess.run(["gcc", source, "-o", program, *flags], check=True)
    assert subprocess.run([program], check=False).returncode == 42


def test_comgrs_llvm_does_not_stand_in_for_another_that_is_needed_later(lib):
    assert read_elf(lib / "rocforge/comgr/libLLVM-rocforge.so.22.1").soname == (
        "libLLVM-rocforge.so.22.1"
    )


def test_rocminfo_comes_with_the_runtime_and_finds_it_in_any_prefix(settings, tmp_path):
    rocm, prefix = tmp_path / "rocm", tmp_path / "prefix"
    runtime = make_library(rocm / "lib/libhsa-runtime64.so.1")
    (rocm / "bin").mkdir()
    source = "int answer(void); int main(void) { return answer(); }"
    compiler = ["gcc", "-xc", "-", "-xnone", runtime, "-o", rocm / "bin/rocminfo"]
    subprocess.run(compiler, input=source, text=True, check=True)
    spec = repack_spec_for(graph_of("6.4")["hsa"], [], {})
    patchelf = tool_environment([PATCHELF], settings, Progress()) / "bin/patchelf"
    assemble(select(spec, Tree(rocm)), spec, prefix, None, patchelf)
    runtime.unlink()
    moved = prefix.rename(tmp_path / "moved")
    assert subprocess.run([moved / "bin/rocminfo"], check=False).returncode == 42


@pytest.mark.parametrize(("rocm", "is_shrunk"), [("6.4", False), ("7.2", True)])
def test_gpu_code_is_shrunk_only_for_a_runtime_known_to_take_that(
    settings, tmp_path, rocm, is_shrunk
):
    lib, prefix, gpus = tmp_path / "rocm/lib", tmp_path / "prefix", parse_targets("gfx90a")
    make_library(lib / "librocblas.so.5", targets=["gfx90a"])
    code, experimental = code_object("gfx90a:xnack-"), "TensileLibrary_Type_SS_ExperimentalGrid_"
    (folder := lib / "rocblas/library").mkdir(parents=True)
    for name in ("Kernels.so-000-gfx90a-xnack-.hsaco", f"{experimental}gfx90a.co"):
        (folder / name).write_bytes(code)
    (folder / f"{experimental}gfx90a.dat").write_bytes(msgpack.encode({"solutions": [1]}))
    spec = repack_spec_for(graph_of(rocm, supplier=Supplier.DEBIAN)["rocblas"], [], {})
    spec = replace(spec, library_dirs=["lib"])
    patchelf = tool_environment([PATCHELF], settings, Progress()) / "bin/patchelf"
    assemble(select(spec, Tree(lib.parent)), spec, prefix, gpus, patchelf)

    (bundle,) = read_bundles(prefix / "lib/librocblas.so.5")
    assert bool(bundle.envelope) == is_shrunk
    files = {path.suffix: path.read_bytes() for path in prefix.glob("lib/rocblas/library/*")}
    assert (".co" in files) == bool(msgpack.decode(files[".dat"])["solutions"]) != is_shrunk
    device = device_id("gfx90a:xnack-")
    assert (unpack_bundle(files[".hsaco"])[device] if is_shrunk else files[".hsaco"]) == code
