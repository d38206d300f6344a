"""The scripts between PyTorch's build system and the compiler, which here is a stand-in."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from rocforge.settings import DATA

RECIPE = DATA / "recipes/pytorch"
CPU = "caffe2/CMakeFiles/torch_cpu.dir/__/aten/src/ATen/a.cpp.o"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def precompile(tmp_path):
    """Returns the exit status and each call of a compiler that fails if it is given `refused`."""
    shutil.copytree(RECIPE / "preludes", tmp_path / "preludes")

    def run(output, *flags, text="#include <ATen/ATen.h>\n", refused="nothing"):
        (tmp_path / "a.cpp").write_text(text)
        (tmp_path / "calls").write_text("")
        compiler = script(tmp_path / "clang", f'echo "$*" >>calls; [[ $* != *{refused}* ]]')
        words = [compiler, *flags, "-MD", "-MF", f"{output}.d", "-o", output, "-c", "a.cpp"]
        status = subprocess.call([sys.executable, RECIPE / "precompile.py", *words], cwd=tmp_path)
        return status, (tmp_path / "calls").read_text().splitlines()

    return run


def test_files_with_the_same_flags_share_one_header(precompile):
    _, (emit, first) = precompile(CPU, "-DA")
    assert "-emit-pch preludes/aten.h" in emit
    _, (second,) = precompile(CPU.replace("a.cpp", "b.cpp"), "-DA", "-DTORCH_ASSERT_NO_OPERATORS")
    _, (_, third) = precompile(CPU, "-DB")
    assert first.split()[-2] == "-include-pch"
    assert first.split()[-1] == second.split()[-1] != third.split()[-1]


def test_each_pass_over_the_kernels_has_one_header_for_all_of_its_files(precompile):
    def header(gpu, name):
        output = f"CMakeFiles/torch_hip_{gpu}.dir/{name}.o"
        flags = ["-x", "hip", f"--offload-arch={gpu}", "--cuda-device-only", f"-cuid={name}"]
        for word in ("-dependency-file", f"{output}.d", "-MT", output, "-sys-header-deps"):
            flags += ["-Xclang", word]
        *emits, last = precompile(output, *flags)[1]
        assert not any(name in emit or "-x c++" in emit for emit in emits)
        return last.partition(" -include-pch ")[2]

    assert "" != header("gfx90a", "one") == header("gfx90a", "two") != header("gfx1100", "one")


@pytest.mark.parametrize(
    ("text", "uses_header"),
    [
        ("#define TORCH_ASSERT_NO_OPERATORS\n#include <a>\n", True),
        ("#include <a>\n#define LATER 1\nint x;\n", True),
        ("/* why\n */ #define EIGEN_DONT_VECTORIZE\n#include <a>\n", False),
        ("#include <a>\n#undef NDEBUG\n#include <cassert>\n", False),
    ],
)
def test_a_file_that_configures_its_headers_is_compiled_plainly(precompile, text, uses_header):
    assert ("-include-pch" in precompile(CPU, text=text)[1][-1]) == uses_header


@pytest.mark.parametrize("refused", ["-include-pch", "-emit-pch"])
def test_a_header_never_fails_a_file(precompile, refused):
    status, calls = precompile(CPU, refused=refused)
    assert (status, "pch" in calls[-1]) == (0, False)


def test_a_real_error_still_fails(precompile):
    assert precompile(CPU, refused="a.cpp")[0] == 1


def test_ccache_sees_one_command_wherever_the_build_is(tmp_path):
    path = f"{script(tmp_path / 'bin/ccache', 'echo $*').parent}:{os.environ['PATH']}"
    seen = set()
    for prefix in (tmp_path / "a/_h_env_placehold", tmp_path / "a [longer]/_h_env_pl"):
        (prefix.parent / "build").mkdir(parents=True)
        (prefix.parent / "build/host").symlink_to(prefix)
        command = ["bash", RECIPE / "launcher.sh", "clang", f"-I{prefix}/include/eigen3", "-O3"]
        variables = {"PATH": path, "PREFIX": prefix, "LAST_FLAGS": "-O0"}
        seen.add(subprocess.check_output(command, cwd=prefix.parent / "build", env=variables))
    assert seen == {b"clang -Ihost/include/eigen3 -O3 -isystem host/include -O0\n"}


@pytest.mark.parametrize(("source", "keeps_it"), [("a b.c", False), ("a b.cpp", True)])
def test_a_c_file_is_given_no_cxx_standard(tmp_path, source, keeps_it):
    command = ["bash", RECIPE / "launcher.sh", "printf", "%s|", "-std=c++17", "-std=gnu11", source]
    variables = {"PATH": os.environ["PATH"], "PREFIX": "/p"}
    words = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split("|")
    assert words[:-3] == [*["-std=c++17"] * keeps_it, "-std=gnu11", source]


@pytest.mark.parametrize(
    ("source", "skips_it"),
    [
        ("/work/build/aten/src/ATen/RegisterCPU.cpp", True),
        ("/work/torch/csrc/autograd/generated/VariableType_0.cpp", True),
        ("/work/torch/csrc/jit/runtime/register_prim_ops.cpp", True),
        ("/work/aten/src/ATen/native/Convolution.cpp", False),
        ("/work/build/aten/src/ATen/UfuncCPUKernel_add.cpp.AVX2.cpp", False),
        ("/work/aten/src/ATen/ParallelOpenMP.cpp", False),
    ],
)
def test_only_the_operators_themselves_get_llvm_s_openmp_pass(tmp_path, source, skips_it):
    command = ["bash", RECIPE / "launcher.sh", "echo", "-fopenmp", source]
    variables = {"PATH": os.environ["PATH"], "PREFIX": "/p"}
    line = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert (" -mllvm --openmp-opt-disable " in line) == skips_it


@pytest.mark.parametrize(("megabytes", "jobs"), [(1, "7"), (10**9, "1")])
def test_jobs_fit_into_memory(megabytes, jobs):
    command = ["bash", "-euc", 'source "$0"; echo $MAX_JOBS', RECIPE / "jobs.sh"]
    variables = {"PATH": os.environ["PATH"], "CPU_COUNT": "7", "JOB_MEGABYTES": str(megabytes)}
    assert subprocess.check_output(command, env=variables, text=True).strip() == jobs


SLURM_JOB = "system.slice/slurmstepd.scope/job_7"
NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "limits", "jobs"),
    [
        ("0::/", {}, 16),
        ("0::/", {"memory.max": "max"}, 16),
        ("0::/", {"memory.max": 8 << 30}, 2),
        (
            f"0::/{SLURM_JOB}/step_batch/user/task_0",
            {f"{SLURM_JOB}/memory.max": 32 << 30, f"{SLURM_JOB}/step_batch/memory.max": "max"},
            8,
        ),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_0/job_7/step_batch\n0::/",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT_IN_V1,
                "memory/slurm/uid_0/job_7/memory.limit_in_bytes": 12 << 30,
                "memory/other/memory.limit_in_bytes": 1 << 30,
            },
            3,
        ),
        ("4:memory:/docker/0123abcd", {"memory/memory.limit_in_bytes": 16 << 30}, 4),
    ],
    ids=["no cgroups", "no limit", "container", "Slurm", "Slurm, v1", "container, v1"],
)
def test_jobs_fit_into_the_limit_of_their_cgroup(tmp_path, membership, limits, jobs):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    files |= {"proc/self/cgroup": membership, "proc/meminfo": f"MemAvailable: {256 << 20} kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    relative = re.sub(r"/(proc|sys)/", r"\1/", (RECIPE / "jobs.sh").read_text())
    command = ["bash", "-euo", "pipefail", "-c", f"{relative}echo $MAX_JOBS"]
    variables = {"PATH": os.environ["PATH"], "CPU_COUNT": "16", "JOB_MEGABYTES": "4000"}
    assert int(subprocess.check_output(command, cwd=tmp_path, env=variables)) == jobs


RULES = """
build a.cpp.AVX2.cpp.o b.cpp.AVX512.cpp.o: CXX
build lib/libtorch_cpu.so: LINK -llapack /p/libdnnl.so lib/libgloo.a
build lib/libtorch_hip.so: LINK /p/libmagma.so /libMIOpen.so.1 /librccl.so.1
"""


@pytest.mark.parametrize(
    ("lost", "variables", "absent"),
    [
        ("nothing", {}, []),
        ("magma", {}, ["MAGMA"]),
        ("torch_hip", {}, ["HIP"]),
        ("AVX512", {}, ["AVX-512"]),
        ("dnnl", {}, ["oneDNN"]),
        ("rccl", {"USE_NCCL": "1"}, ["RCCL"]),
        ("rccl", {"USE_NCCL": "0"}, []),
    ],
)
def test_a_build_that_lost_a_feature_stops_after_configuring(tmp_path, lost, variables, absent):
    (tmp_path / "build.ninja").write_text(RULES.replace(lost, "other"))
    command = [sys.executable, RECIPE / "configured.py", tmp_path]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert [line.split()[5].rstrip(".") for line in result.stderr.splitlines()] == absent
    assert result.returncode == bool(absent)
