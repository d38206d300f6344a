"""`python checks.py WORK DEVICE`: compiles something, and prints how far it is from eager PyTorch.

On the dry-run GPU whatever is read back is arbitrary, so nothing here branches on a result.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import InterpretedFunction


# Triton reads a kernel's annotations as the types of its arguments on the GPU.
@triton.jit
def add_blocks(first, second, out, blocks, size: tl.constexpr):  # type: ignore[no-untyped-def]
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        places = block * size + tl.arange(0, size)
        tl.store(out + places, tl.load(first + places) + tl.load(second + places))


def kernel(device: str, function: Any = add_blocks) -> Iterable[tuple[Tensor, Tensor]]:
    first, second = torch.randn(2, 256)
    out = torch.empty(256, device=device)
    function[(2,)](first.to(device), second.to(device), out, 4, size=64, waves_per_eu=2)
    return [(out, first + second)]


def interpreted(device: str) -> Iterable[tuple[Tensor, Tensor]]:
    """Run the kernel in Triton's interpreter, which is part of its compiled library."""
    return kernel(device, InterpretedFunction(add_blocks.fn))


def compiled(device: str) -> Iterable[tuple[Tensor, Tensor]]:
    """Inductor makes a reduction of the forward pass, and elementwise work of the backward one."""

    def loss(values: Tensor) -> Tensor:
        return (values.sin() * values).sum()

    def with_gradient(function: Callable[[Tensor], Tensor], values: Tensor) -> list[Tensor]:
        result = function(values.requires_grad_())
        return [result, *torch.autograd.grad(result, values)]

    values = torch.randn(8, 32)
    ours = with_gradient(torch.compile(loss, fullgraph=True), values.clone().to(device))
    return zip(ours, with_gradient(loss, values))


def flex(device: str) -> Iterable[tuple[Tensor, Tensor]]:
    """A sliding window and a soft cap over grouped heads, which is what flash-attn cannot do."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def visible(_batch: Any, _head: Any, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < 100)

    def capped(score: Tensor) -> Tensor:
        return 5 * (score / 5).tanh()

    exact = [torch.randn(1, heads, 256, 64).half().float().requires_grad_() for heads in (2, 1, 1)]
    query, key, value = exact
    hidden = ~visible(0, 0, torch.arange(256)[:, None], torch.arange(256))
    expected = capped(query @ key.mT / 8).masked_fill(hidden, -torch.inf).softmax(-1) @ value

    given = [tensor.detach().half().to(device).requires_grad_() for tensor in exact]
    mask = create_block_mask(visible, None, None, 256, 256, device=device)
    result = torch.compile(flex_attention)(
        *given, lambda score, b, h, q, k: capped(score), mask, enable_gqa=True
    )
    dout = torch.randn_like(expected).half()
    return zip(
        [result, *torch.autograd.grad(result, given, dout.to(device))],
        [expected, *torch.autograd.grad(expected, exact, dout.float())],
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    for result, expected in globals()[sys.argv[1]](sys.argv[2]):
        print("difference", ((result.cpu() - expected).abs().max() / expected.abs().max()).item())
