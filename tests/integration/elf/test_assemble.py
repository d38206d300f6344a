"""A repackaged library, loaded from an environment that has other packages too."""

import subprocess
import sys

import pytest

from rocforge.elf.repack.assemble import assemble
from rocforge.elf.repack.selection import Tree, select
from rocforge.progress import Progress
from rocforge.suppliers.measure import repack_spec_for
from rocforge.system.conda import PATCHELF, tool_environment
from support.elf import make_library
from support.graphs import graph_of

pytestmark = pytest.mark.real


def test_a_private_library_is_not_hidden_by_another_packages_of_the_same_name(settings, tmp_path):
    """conda-forge's libllvm22 has the soname of Debian's, and lacks some of its targets."""
    rocm, prefix = tmp_path / "rocm", tmp_path / "prefix"
    llvm = make_library(rocm / "lib/libLLVM.so.22.1", source="int xtensa = 42;")
    source = "extern int xtensa; int ask(void) { return xtensa; }"
    make_library(rocm / "lib/libamd_comgr.so.3", source=source, needs=[llvm])
    order = repack_spec_for(graph_of("6.4")["comgr"], [], {"libLLVM*": ""})
    patchelf = tool_environment([PATCHELF], settings, Progress()) / "bin/patchelf"
    assemble(select(order, Tree(rocm)), "comgr", prefix, None, patchelf)
    make_library(prefix / "lib/libLLVM.so.22.1")

    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).ask())"
    command = [sys.executable, "-c", code, prefix / "lib/libamd_comgr.so"]
    assert subprocess.check_output(command, text=True) == "42\n"
