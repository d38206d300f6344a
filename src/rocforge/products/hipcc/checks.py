"""The HIP compiler's checks: it builds programs as users would, and their kernels are launched."""

import shutil
from collections.abc import Iterator

from rocforge.products.hipcc.recipes import COMPILERS
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import PROGRAMS, Device, on_gpus

_FOLDER = DATA / "recipes/hipcc/checks"
_KERNELS = ("square_each", "scal")
_TOLERANCE = 1e-12


def checks(environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
    return on_gpus(environment, product.targets, "hipcc", _on_device)


def checks_on_old_glibc(environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
    banner = environment.run(environment.prefix / COMPILERS / "clang", "--version")
    title = banner.partition("\n")[0]
    yield Outcome("clang", "passed" if "clang version" in title else "failed", title)


def _on_device(device: Device) -> Iterator[Outcome]:
    environment, gpu = device.environment, device.target
    folder = environment.folder / f"hipcc-{device.kind}-{gpu.label}"
    shutil.copytree(_FOLDER, folder, dirs_exist_ok=True)
    shutil.copy(PROGRAMS / "check.h", folder)

    def build(program: str, *arguments: str) -> None:
        command = environment.prefix / "bin" / program
        environment.run(command, *arguments, env=environment.activated, launched=False)

    build(
        "hipcc",
        *(f"--offload-arch={gpu}", f"{folder.name}/squares.hip", "-lhipblas"),
        *("-o", f"{folder.name}/squares"),
    )
    yield device.check(
        "hipcc's program", folder / "squares", kernels=_KERNELS, tolerance=_TOLERANCE
    )

    build("cmake", "-GNinja", f"-S{folder}", f"-B{folder}/out", f"-DCMAKE_HIP_ARCHITECTURES={gpu}")
    build("cmake", "--build", f"{folder}/out")
    yield device.check(
        "CMake project with hip and hipblas",
        folder / "out/squares",
        kernels=_KERNELS,
        tolerance=_TOLERANCE,
    )

    if "pytorch" in environment.packages:
        yield device.check(
            "PyTorch extension",
            *(environment.prefix / "bin/python", "-I", folder / "extension.py"),
            kernels=["cube_each"],
            tolerance=1e-5,
            env={**environment.activated, "PYTORCH_ROCM_ARCH": str(gpu)},
        )
