"""MAGMA's files for pkg-config and CMake, in a prefix with a one-function stand-in for MAGMA."""

import os
import subprocess

import pytest

from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from support.elf import make_library
from support.graphs import graph_of, recipes_for

pytestmark = pytest.mark.real

HEADER = """
#include <hip/hip_runtime.h>
#if defined(__HIP_PLATFORM_AMD__) && defined(ADD_)
int magma_answer(void);
#endif
"""
PROGRAM = "#include <magma_v2.h>\nint main(void) { int (*f)(void) = magma_answer; return f(); }"


@pytest.fixture
def prefix(tmp_path):
    prefix, recipe = tmp_path / "prefix", recipes_for(graph_of("5.7"))[-1]
    extra = (name for name in recipe.files if name.startswith("extra/"))
    files = {name.removeprefix("extra/"): recipe.files[name] for name in extra}
    files |= {"include/magma_v2.h": HEADER.encode(), "include/hip/hip_runtime.h": b""}
    for name, content in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_bytes(content)
    make_library(prefix / "lib/libamdhip64.so")
    make_library(prefix / "lib/libmagma.so", source="int magma_answer(void) { return 42; }")
    (tmp_path / "main.c").write_text(PROGRAM)
    return prefix


def configure(prefix, wanted, settings):
    (prefix.parent / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(main C)\nfind_package({wanted} REQUIRED)\n"
        "add_executable(main main.c)\ntarget_link_libraries(main MAGMA::MAGMA)\n"
    )
    cmake = tool_environment(["cmake"], settings, Progress()) / "bin/cmake"
    command = [cmake, ".", f"-DCMAKE_PREFIX_PATH={prefix}"]
    return subprocess.run(command, cwd=prefix.parent, capture_output=True, text=True)


def test_a_program_built_through_pkg_config_starts_with_no_settings(prefix, settings):
    tools = tool_environment(["pkg-config"], settings, Progress())
    variables = {"PATH": f"{tools}/bin:{os.defpath}", "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    command = "gcc main.c -o main $(pkg-config --cflags --libs magma)"
    subprocess.run(command, shell=True, cwd=prefix.parent, env=variables, check=True)
    assert subprocess.run([prefix.parent / "main"], env={}).returncode == 42


def test_find_package_takes_this_version_and_refuses_a_later_one(prefix, settings):
    assert "version: 2.9.0" in configure(prefix, "magma 2.10", settings).stderr
    assert configure(prefix, "MAGMA 2.8", settings).returncode == 0
    subprocess.run(["make", "--silent"], cwd=prefix.parent, check=True)
    assert subprocess.run([prefix.parent / "main"], env={}).returncode == 42
