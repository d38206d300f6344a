"""PyTorch's checks. recipes/pytorch/smoke.py asks the questions inside the environment."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import choose_gpu

_FOLDER = DATA / "recipes/pytorch"
_IN_DOUBLES, _IN_FLOATS = 1e-9, 1e-3
_LAST_LOSS = 0.01


def checks(room: TestEnvironment, subject: TestedProduct) -> Iterator[Outcome]:
    if "libtorch" in room.packages and "pytorch" not in room.packages:
        yield _cxx_program(room, room.prefix)
        return

    build = ask(room, "build")
    yield from judge_build(build, subject, room.prefix)
    yield from judge_cpu(ask(room, "cpu"))
    yield _cxx_program(
        room, Path(build["folder"]), f"-D_GLIBCXX_USE_CXX11_ABI={build['cxx11_abi']}"
    )
    yield _own_tests(room, Path(build["folder"], "test"))

    check = "matmul, convolution and eig on a GPU"
    gpu = choose_gpu(check, build["gpus"], subject.targets)
    if isinstance(gpu, Outcome):
        yield gpu
    elif any(map(_miopen_needs_a_compiler, (room.prefix, Path(build["folder"])))):
        answer = ask(room, "gpu", str(gpu), "without-miopen")
        yield _within(f"{check}, with MIOpen switched off", answer, _IN_FLOATS)
    else:
        yield _within(check, ask(room, "gpu", str(gpu)), _IN_FLOATS)


def ask(room: TestEnvironment, *question: str) -> dict[str, Any]:
    output = room.run(room.prefix / "bin/python", "-I", _carry(room, "smoke.py"), *question)
    return dict(json.loads(output.splitlines()[-1]))


def _carry(room: TestEnvironment, name: str) -> Path:
    return Path(shutil.copy(_FOLDER / name, room.folder))


def judge_build(
    build: Mapping[str, Any], subject: TestedProduct, prefix: Path
) -> Iterator[Outcome]:
    version = build["version"].partition("+")[0]
    yield _outcome("import", version == subject.version, f"torch {build['version']}")
    is_ours = str(build["hip"]).startswith(f"{subject.rocm.release}.")
    yield _outcome("HIP", is_ours, f"torch.version.hip is {build['hip']}")

    for name, library in (("MAGMA", "libmagma.so"), ("MIOpen", "libMIOpen.so")):
        paths = [Path(path) for path in build["loaded"] if Path(path).name.startswith(library)]
        if not build[name.lower()]:
            yield Outcome(name, "failed", "PyTorch was built without it")
        else:
            inside = bool(paths) and all(path.is_relative_to(prefix.resolve()) for path in paths)
            yield _outcome(name, inside, f"loaded {', '.join(map(str, paths)) or 'nowhere'}")

    # A pruned package still lists every target that was compiled.
    listed = set(map(str, subject.targets)) <= set(build["targets"]) and bool(build["targets"])
    yield _outcome("targets", listed, f"compiled for {', '.join(build['targets']) or 'no GPU'}")
    yield Outcome("GPUs", "passed", f"PyTorch sees {', '.join(build['gpus']) or 'none'}")


def judge_cpu(answers: Mapping[str, Any]) -> Iterator[Outcome]:
    first, last = answers["losses"]
    yield _outcome("training", last < _LAST_LOSS, f"the loss went from {first:.3f} to {last:.5f}")
    yield _within("torch.linalg against NumPy", answers["linalg"], _IN_DOUBLES)
    home = answers["rocm_home"]
    if home["found"] == home["expected"]:
        yield Outcome("ROCM_HOME", "passed", "found through a linked hipcc")
    else:
        yield Outcome("ROCM_HOME", "failed", f"{home['found']} instead of {home['expected']}")


def _miopen_needs_a_compiler(prefix: Path) -> bool:
    """Debian's does, which MIOpen's own checks report."""
    config = prefix / "include/miopen/config.h"
    return config.is_file() and b"#define MIOPEN_USE_COMGR 0" in config.read_bytes()


def _cxx_program(room: TestEnvironment, libtorch: Path, *flags: str) -> Outcome:
    # The prefix comes first, since in a Python package the libraries are links into it.
    folders = [str(room.prefix / "lib"), str(libtorch / "lib")]
    program = room.compile(
        _FOLDER / "gradient.cpp",
        *("-std=c++17", f"-I{libtorch}/include", *flags),
        *(word for lib in folders for word in (f"-L{lib}", "-Xlinker", "-rpath", "-Xlinker", lib)),
        *("-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"),
        compiler="g++",
    )
    return _gradient("C++ program", room, program)


def cmake_project(room: TestEnvironment, libtorch: Path, cmake: Path) -> Outcome:
    _carry(room, "gradient.cpp")
    _carry(room, "gradient.cmake").rename(room.folder / "CMakeLists.txt")
    room.run(cmake, "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={libtorch}", launched=False)
    room.run(cmake, "--build", "build", launched=False)
    return _gradient("CMake project", room, room.folder / "build/gradient")


def _gradient(check: str, room: TestEnvironment, program: Path) -> Outcome:
    has_hip, *gradient = room.run(program).split() or ["0"]
    detail = f"{'with' if has_hip == '1' else 'without'} HIP, d/dx x² = {', '.join(gradient)}"
    return _outcome(check, has_hip == "1" and gradient == ["2", "4", "6"], detail)


def _own_tests(room: TestEnvironment, folder: Path) -> Outcome:
    check = "PyTorch's own tests"
    files = sorted(folder.glob("test_*.py"))
    if not files:
        return Outcome(check, "skipped", f"there are none in {folder}")
    output = room.run(room.prefix / "bin/python", "-BI", _carry(room, "own_tests.py"), *files)
    ran = int(output.split()[-1])
    return _outcome(check, ran > 0, f"{ran} in {', '.join(file.name for file in files)}")


def _within(check: str, errors: Mapping[str, float], tolerance: float) -> Outcome:
    worst = max(errors, key=lambda name: math.inf if math.isnan(errors[name]) else errors[name])
    detail = f"{', '.join(errors)}; {worst} is furthest off, by {errors[worst]:.1e}"
    return _outcome(check, errors[worst] <= tolerance, detail)


def _outcome(check: str, passed: bool, detail: str) -> Outcome:
    return Outcome(check, "passed" if passed else "failed", detail)
