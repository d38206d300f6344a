"""PyTorch's checks. recipes/pytorch/smoke.py asks the questions inside the environment."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rocforge.products.pytorch import gpu_checks, own_tests
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import judge_numbers

_FOLDER = DATA / "recipes/pytorch"
_TOLERANCE = 1e-9
_LAST_LOSS = 0.01


def checks(environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
    if "libtorch" in environment.packages and "pytorch" not in environment.packages:
        yield _cxx_program(environment, environment.prefix)
        return

    build = ask(environment, "build")
    yield from judge_build(build, product, environment.prefix)
    yield from judge_cpu(ask(environment, "cpu"))
    yield _cxx_program(
        environment, Path(build["folder"]), f"-D_GLIBCXX_USE_CXX11_ABI={build['cxx11_abi']}"
    )
    yield _distributed(environment, build)
    yield from own_tests.checks(environment, Path(build["folder"], "test"))
    yield from gpu_checks.checks(environment, product, [Path(path) for path in build["loaded"]])


def checks_on_old_glibc(environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
    if "pytorch" in environment.packages:
        yield from judge_cpu(ask(environment, "cpu"))


def ask(environment: TestEnvironment, *question: str) -> dict[str, Any]:
    output = environment.run(
        environment.prefix / "bin/python", "-I", _copy_in(environment, "smoke.py"), *question
    )
    return dict(json.loads(output.splitlines()[-1]))


def _copy_in(environment: TestEnvironment, name: str) -> Path:
    return Path(shutil.copy(_FOLDER / name, environment.folder))


def judge_build(
    build: Mapping[str, Any], product: TestedProduct, prefix: Path
) -> Iterator[Outcome]:
    version = build["version"].partition("+")[0]
    yield _outcome("import", version == product.version, f"torch {build['version']}")
    is_ours = str(build["hip"]).startswith(f"{product.rocm.release}.")
    yield _outcome("HIP", is_ours, f"torch.version.hip is {build['hip']}")

    for name, library in (("MAGMA", "libmagma.so"), ("MIOpen", "libMIOpen.so")):
        paths = [Path(path) for path in build["loaded"] if Path(path).name.startswith(library)]
        if not build[name.lower()]:
            yield Outcome(name, "failed", "PyTorch was built without it")
        else:
            inside = bool(paths) and all(path.is_relative_to(prefix.resolve()) for path in paths)
            yield _outcome(name, inside, f"loaded {', '.join(map(str, paths)) or 'nowhere'}")

    # A pruned package still lists every target that was compiled.
    listed = set(map(str, product.targets)) <= set(build["targets"]) and bool(build["targets"])
    yield _outcome("targets", listed, f"compiled for {', '.join(build['targets']) or 'no GPU'}")


def judge_cpu(answers: Mapping[str, Any]) -> Iterator[Outcome]:
    first, last = answers["losses"]
    yield _outcome("training", last < _LAST_LOSS, f"the loss went from {first:.3f} to {last:.5f}")
    yield _within("torch.linalg against NumPy", answers["linalg"], _TOLERANCE)
    if answers["onednn"]:
        yield _within("oneDNN against PyTorch's own kernels", answers["onednn"], 1e-4)
    else:
        yield Outcome("oneDNN", "skipped", "PyTorch was built without it")
    home = answers["rocm_home"]
    if home["found"] == home["expected"]:
        yield Outcome("ROCM_HOME", "passed", "found through a linked hipcc")
    else:
        yield Outcome("ROCM_HOME", "failed", f"{home['found']} instead of {home['expected']}")


def _cxx_program(environment: TestEnvironment, libtorch: Path, *flags: str) -> Outcome:
    # The prefix comes first, since in a Python package the libraries are links into it.
    folders = [str(environment.prefix / "lib"), str(libtorch / "lib")]
    program = environment.compile(
        _FOLDER / "gradient.cpp",
        *("-std=c++17", f"-I{libtorch}/include", *flags),
        *(word for lib in folders for word in (f"-L{lib}", "-Xlinker", "-rpath", "-Xlinker", lib)),
        *("-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"),
        compiler="g++",
    )
    return _gradient("C++ program", environment, program)


def cmake_project(environment: TestEnvironment, libtorch: Path, cmake: Path) -> Outcome:
    _copy_in(environment, "gradient.cpp")
    _copy_in(environment, "gradient.cmake").rename(environment.folder / "CMakeLists.txt")
    environment.run(cmake, "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={libtorch}", launched=False)
    environment.run(cmake, "--build", "build", launched=False)
    return _gradient("CMake project", environment, environment.folder / "build/gradient")


def _gradient(check: str, environment: TestEnvironment, program: Path) -> Outcome:
    has_hip, *gradient = environment.run(program).split() or ["0"]
    detail = f"{'with' if has_hip == '1' else 'without'} HIP, d/dx x² = {', '.join(gradient)}"
    return _outcome(check, has_hip == "1" and gradient == ["2", "4", "6"], detail)


def _distributed(environment: TestEnvironment, build: Mapping[str, Any]) -> Outcome:
    check = "all-reduce, DDP and RPC between two processes"
    if not build["distributed"]:
        return Outcome(check, "skipped", "PyTorch was built without torch.distributed")
    script = _copy_in(environment, "distributed.py")
    output = environment.run(environment.prefix / "bin/python", "-I", script, seconds=600)
    return _outcome(check, *judge_numbers(output, 1e-6, "one process"))


def _within(check: str, errors: Mapping[str, float], tolerance: float) -> Outcome:
    worst = max(errors, key=lambda name: math.inf if math.isnan(errors[name]) else errors[name])
    detail = f"{', '.join(errors)}; {worst} is furthest off, by {errors[worst]:.1e}"
    return _outcome(check, errors[worst] <= tolerance, detail)


def _outcome(check: str, passed: bool, detail: str) -> Outcome:
    return Outcome(check, "passed" if passed else "failed", detail)
