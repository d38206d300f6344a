"""PyTorch's checks on the GPUs at hand. recipes/pytorch/gpu_checks.py does the work."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device, on_gpus

SCRIPT = DATA / "recipes/pytorch/gpu_checks.py"

_GEMM = "Cijk_"
HALF_GEMM = r"Cijk_A[a-z]+_B[a-z]+_H"
# MIOpen chooses among direct, Winograd and GEMM-based kernels, each with names of its own.
CONVOLUTION = r"(?i)conv|igemm|im2d2col|Cijk_"
_TRANSFORMER = ("layer_norm|LayerNorm", "softmax_warp_backward", "embedding_backward")


@dataclass(frozen=True)
class Work:
    name: str
    function: str
    """The function in the script."""
    kernels: Sequence[str]
    tolerance: float = 1e-3
    wavefronts_for: int | None = None


WORK = (
    Work("matmul", "matmul", [_GEMM]),
    Work("convolution", "convolution", [CONVOLUTION]),
    # Up to 2048 rows, the GPU only checks the matrix, and the CPU decomposes it.
    Work("eig", "eig", ["reduce_kernel"], 1e-9),
    Work("batched LU through MAGMA", "magma", ["getrf_batched|getf2_fused"], 1e-9),
    Work("eigh", "eigh", ["syev|sytd2|latrd|stedc|steqr"], 1e-9),
    Work("FFT", "fft", ["(?i)fft|stockham|forward_length"]),
    Work("LSTM", "lstm", [_GEMM, "(?i)lstm|MIOpenActive"]),
    Work("kernels compiled at run time", "jiterator", ["i0e", "sin_"]),
    Work("training step", "training", [_GEMM, "(?i)batch_?norm", "nll_loss_backward"]),
    Work("training step under autocast", "autocast", [HALF_GEMM, "nll_loss_backward"], 5e-2),
    Work("transformer's step", "transformer", [_GEMM, *_TRANSFORMER]),
    Work(
        "transformer's step under autocast",
        "transformer_autocast",
        [HALF_GEMM, *_TRANSFORMER],
        5e-2,
    ),
    Work(
        "launch sizes",
        "wavefronts",
        ["softmax_warp_forward", "softmax_warp_backward", "embedding_backward_feature"],
        wavefronts_for=1,
    ),
)
# These reach what our patches change for ROCm 7, and other versions of PyTorch do in other ways.
_PATCHED = (
    Work("softmax's launch size", "long_softmax", ["cunn_SoftMaxForward"], 1e-9, 520),
    Work("TorchScript's fused kernel", "fusion", ["fused_mul_add_tanh"], 5e-2),
)


def checks(
    environment: TestEnvironment, product: TestedProduct, loaded: Sequence[Path]
) -> Iterator[Outcome]:
    """`loaded` are the libraries that `import torch` loads."""
    hip = next((path for path in loaded if path.name.startswith("libamdhip64")), None)
    has_hipsolver = any(path.name.startswith("libhipsolver") for path in loaded)
    # Without the patch, 2.6 does not compile for ROCm 7.
    is_patched = product.version.startswith("2.6.") and product.rocm.major >= 7
    works = [*WORK, *(_PATCHED if is_patched else ())]
    on_device = partial(_on_device, works, has_hipsolver)
    return on_gpus(environment, product.targets, "PyTorch", on_device, hip)


def _on_device(works: Sequence[Work], has_hipsolver: bool, device: Device) -> Iterator[Outcome]:
    environment = device.environment
    python, script = environment.prefix / "bin/python", shutil.copy(SCRIPT, environment.folder)
    for work in works:
        name = f"PyTorch {work.name}"
        if not device.executes and work.function == "eigh" and not has_hipsolver:
            yield device.skipped(name, "without hipSOLVER, a small matrix is solved on the CPU")
        else:
            yield device.check(
                name,
                *(python, "-I", str(script), work.function, "cuda", device.kind),
                kernels=work.kernels,
                tolerance=work.tolerance,
                wavefronts_for=work.wavefronts_for,
            )
