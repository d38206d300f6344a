"""`python gpu_checks.py WORK DEVICE [KIND]`: does some work on a device and on the CPU.

For each result it prints the difference, as recipes/gpu-checks/check.h describes. On the dry-run
GPU whatever is read back is arbitrary, so nothing here branches on a result.
This runs in the Python under test, which may be 3.7.
"""

import contextlib
import sys

import torch
from torch import nn
from torch.nn import functional

DRY_RUN = sys.argv[3:] == ["dry-run"]


def random(device, *shape, dtype=torch.float32):
    """Draw on the CPU, so that every device starts from the same numbers."""
    return torch.randn(*shape, dtype=dtype).to(device)


def with_gradients(output, inputs):
    weights = random(output.device, *output.shape)
    return [output, *torch.autograd.grad(output, list(inputs), weights)]


def matmul(device):
    return [random(device, 32, 32) @ random(device, 32, 32)]


def convolution(device):
    images = random(device, 2, 3, 8, 8).requires_grad_()
    filters = random(device, 4, 3, 3, 3).requires_grad_()
    if images.is_cuda and not torch.backends.cudnn.is_acceptable(images):
        sys.exit("error: PyTorch would not use MIOpen")
    return with_gradients(functional.conv2d(images, filters), [images, filters])


def eig(device):
    """Eigenvalues come in no order, so those of the general matrix are compared by their sizes."""
    matrix = random(device, 16, 16, dtype=torch.float64)
    if DRY_RUN and matrix.is_cuda:
        # PyTorch asks the GPU whether the matrix is finite, and reads the answer from pinned memory
        # that it has used before. The dry-run GPU writes nothing there, so this is the answer.
        torch.ones(1, dtype=torch.bool).pin_memory()
    return [torch.linalg.eig(matrix)[0].cpu().abs().sort()[0]]


def eigh(device):
    matrix = random(device, 16, 16, dtype=torch.float64)
    # PyTorch reads back whether the solver converged, and the dry-run GPU may say anything.
    with contextlib.suppress(*([torch.linalg.LinAlgError] if DRY_RUN else [])):
        return [torch.linalg.eigh(matrix + matrix.T)[0]]
    return []


def magma(device):
    if device != "cpu":
        torch.backends.cuda.preferred_linalg_library("magma")
    return [torch.linalg.lu_factor_ex(random(device, 4, 16, 16, dtype=torch.float64))[0]]


def fft(device):
    return [torch.view_as_real(torch.fft.rfft(random(device, 4, 64)))]


def lstm(device):
    model = nn.LSTM(8, 8).to(device)
    output, _ = model(random(device, 3, 2, 8))
    return with_gradients(output, model.parameters())


def jiterator(device):
    """PyTorch compiles these kernels with hiprtc. The second takes its own copy of <complex>."""
    return [
        torch.special.i0e(random(device, 64)),
        torch.view_as_real(random(device, 64, dtype=torch.complex64).sin()),
    ]


def fusion(device):
    """TorchScript compiles a function's operators into one kernel once it has seen them run."""

    @torch.jit.script
    def fused(first, second):
        return (first * second + first).tanh()

    inputs = random(device, 2, 64, dtype=torch.bfloat16)
    return [fused(*inputs) for _ in range(3)][-1:]


def step(model, inputs, lower_precision):
    """Return how one step moves the parameters. The layers are smooth, so rounding stays small."""
    before = nn.utils.parameters_to_vector(model.parameters())
    with torch.autocast("cuda", enabled=lower_precision and inputs.is_cuda):
        loss = functional.cross_entropy(model(inputs), torch.arange(8).to(inputs.device))
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    return [loss, nn.utils.parameters_to_vector(model.parameters()) - before]


def training(device, lower_precision=False):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 3 * 3, 8),
    )
    return step(model.to(device), random(device, 8, 3, 8, 8), lower_precision)


def autocast(device):
    return training(device, lower_precision=True)


def transformer(device, lower_precision=False):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(32, 16), layer, nn.Flatten(), nn.Linear(4 * 16, 8))
    return step(model.to(device), torch.arange(32).reshape(8, 4).to(device), lower_precision)


def transformer_autocast(device):
    return transformer(device, lower_precision=True)


def wavefronts(device):
    """Use three kernels whose launches must be as wide as the wavefront they were compiled for."""
    table = random(device, 8, 256).requires_grad_()
    rows = functional.embedding(torch.arange(8).to(device), table)
    return with_gradients(functional.layer_norm(rows, [256]).softmax(-1), [table])


def long_softmax(device):
    """Rows of this length get a workgroup each, of as many wavefronts as will hold them."""
    return [random(device, 2, 520, dtype=torch.float64).softmax(-1)]


def results(work, device):
    torch.manual_seed(0)
    return [result.detach().cpu().double() for result in work(device)]


if __name__ == "__main__":
    chosen = globals()[sys.argv[1]]
    expected = results(chosen, "cpu")
    for i, result in enumerate(results(chosen, sys.argv[2])):
        print("difference", ((result - expected[i]).abs().max() / expected[i].abs().max()).item())
