"""The ordinary work of each ROCm math library. The programs are in recipes/gpu-checks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocforge.verify.report import Outcome
from rocforge.verify.smoke.environment import ProgramFailedError
from rocforge.verify.smoke.gpu import PROGRAMS, Device
from rocforge.verify.smoke.gpu_code import GpuCode


@dataclass(frozen=True)
class Work:
    name: str
    source: str
    """The program, which is named after the library that it calls."""
    kernels: Sequence[str]
    """Regular expressions for the kernels that do the work."""
    tolerance: float = 1e-12
    also_links: Sequence[str] = ()

    @property
    def library(self) -> str:
        return self.source.partition(".")[0]


# Tensile names a kernel by its indices and then its types, as in Cijk_Ailk_Bljk_SB_. These are the
# types of the precisions in rocblas.c, in their order.
_GEMMS = [
    rf"Cijk_A[a-z]+C?_B[a-z]+C?_(?:{types})_"
    for types in ("SB?", "DB?", "CB?", "ZB?", "HB?", "HHS|HBH", "BBS|BBH", "I8[A-Z]+")
]

WORK = (
    Work("rocBLAS GEMM in each precision", "rocblas.c", _GEMMS),
    Work("hipBLAS GEMV", "hipblas.c", ["gemv"]),
    Work("hipBLASLt GEMM", "hipblaslt.cpp", ["Cijk_"]),
    Work("rocSOLVER LU", "rocsolver.c", ["getf2"], also_links=["rocblas"]),
    Work("hipSOLVER LU", "hipsolver.c", ["getf2"]),
    Work("rocSPARSE product", "hipsparse.c", ["csrmv"]),
    Work("rocFFT transform", "hipfft.c", ["(?i)fft|stockham|forward_length"]),
    Work("rocRAND numbers", "hiprand.cpp", ["philox"], tolerance=0),
)


def checks(code: GpuCode, device: Device) -> Iterator[Outcome]:
    """Give each library that is installed with its headers its work, in a process of its own."""
    prefix = device.environment.prefix
    for work in WORK:
        if not (prefix / f"lib/lib{work.library}.so").exists():
            continue
        if reason := _reason_to_skip(work, code, device):
            yield device.skipped(work.name, reason)
            continue
        try:
            yield _check(work, device)
        except ProgramFailedError as error:
            yield device.outcome(work.name, False, error.cause)


def _reason_to_skip(work: Work, code: GpuCode, device: Device) -> str | None:
    if work.library != "hipblaslt":
        return None
    prefix = device.environment.prefix
    if not any(f.is_relative_to(prefix / "lib/hipblaslt") for f in code.files_for(device.target)):
        return "hipBLASLt has no kernels for this GPU"
    if (prefix / "lib/libamdhip64.so.5").exists():
        return "hipBLASLt had another interface before ROCm 6"
    return None


def _check(work: Work, device: Device) -> Outcome:
    environment = device.environment
    program = device.compile(
        PROGRAMS / work.source,
        # Before ROCm 5.2 the headers had no folders of their own, so the programs name none.
        f"-I{environment.prefix}/include/{work.library}",
        *environment.flags_for(work.library, *work.also_links, "amdhip64"),
        compiler="gcc" if work.source.endswith(".c") else "g++",
    )
    return device.check(work.name, program, kernels=work.kernels, tolerance=work.tolerance)
