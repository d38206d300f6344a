"""PyTorch's checks on the GPUs at hand. recipes/pytorch/gpu_checks.py does the work."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device, on_gpus

SCRIPT = DATA / "recipes/pytorch/gpu_checks.py"

_GEMM = "Cijk_"
_HALF_GEMM = r"Cijk_A[a-z]+_B[a-z]+_H"
# MIOpen chooses among direct, Winograd and GEMM-based kernels, each with names of its own.
_CONVOLUTION = r"(?i)conv|igemm|im2d2col|Cijk_"


@dataclass(frozen=True)
class Work:
    name: str
    function: str
    """The function in the script."""
    kernels: Sequence[str]
    tolerance: float = 1e-3
    one_wavefront_wide: bool = False


WORK = (
    Work("matmul", "matmul", [_GEMM]),
    Work("convolution", "convolution", [_CONVOLUTION]),
    Work("eig", "eig", [], 1e-9),
    Work("eigh", "eigh", ["syev|sytd2|latrd|stedc|steqr"], 1e-9),
    Work("FFT", "fft", ["(?i)fft|stockham|forward_length"]),
    Work("LSTM", "lstm", [_GEMM, "(?i)lstm|MIOpenActive"]),
    Work("training step", "training", [_GEMM, "(?i)batch_?norm", "nll_loss_backward"]),
    Work("training step under autocast", "autocast", [_HALF_GEMM, "nll_loss_backward"], 5e-2),
    Work(
        "launch sizes",
        "wavefronts",
        ["softmax_warp_forward", "softmax_warp_backward", "embedding_backward_feature"],
        one_wavefront_wide=True,
    ),
)


def checks(
    environment: TestEnvironment, targets: Sequence[GpuTarget], loaded: Sequence[Path]
) -> Iterator[Outcome]:
    """`loaded` are the libraries that `import torch` loads."""
    hip = next((path for path in loaded if path.name.startswith("libamdhip64")), None)
    has_hipsolver = any(path.name.startswith("libhipsolver") for path in loaded)
    return on_gpus(environment, targets, "PyTorch", partial(_on_device, has_hipsolver), hip)


def _on_device(has_hipsolver: bool, device: Device) -> Iterator[Outcome]:
    environment = device.environment
    python, script = environment.prefix / "bin/python", shutil.copy(SCRIPT, environment.folder)
    for work in WORK:
        name = f"PyTorch {work.name}"
        if not device.executes and work.function == "eig":
            yield device.skipped(name, "it starts only after the GPU has found its input finite")
        elif not device.executes and work.function == "eigh" and not has_hipsolver:
            yield device.skipped(name, "without hipSOLVER, a small matrix is solved on the CPU")
        else:
            yield device.check(
                name,
                *(python, "-I", str(script), work.function, "cuda", device.kind),
                kernels=work.kernels,
                tolerance=work.tolerance,
                one_wavefront_wide=work.one_wavefront_wide,
            )
