"""Takes each call of scaled_dot_product_attention to flash-attn, or on to PyTorch's own code.

It stands in PyTorch's dispatcher below autocast, so it also gets the calls of modules written in
C++, and of those that imported the function earlier.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
# torch.compile traces with the last two. Other subclasses, such as DTensor, know only PyTorch's
# own operators.
_ORDINARY = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)

_aten = torch.library.Library("aten", "IMPL")
_devices: set[str] = set()


def register(backend: str) -> None:
    _devices.add(backend.lower())
    # Inference mode skips autograd's key.
    for key in (f"Autograd{backend}", backend):
        _aten.impl(_SDPA, attention, key)
    # In that mode torch.compile skips both, and takes the operator apart in Python.
    _SDPA.py_kernels[_COMPOSITE] = attention


def _kernels() -> Any:
    """Importing them loads Triton, which a program without attention should not wait for."""
    from flash_attn.flash_attn_triton_amd import interface_fa

    return interface_fa


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    arguments = (query, key, value, attn_mask, dropout_p, is_causal)
    if query.device.type in _devices and torch.backends.cuda.flash_sdp_enabled():
        reason = _obstacle(query, key, value, attn_mask, is_causal, enable_gqa)
        if not reason:
            q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
            factor = int(q.shape[-1]) ** -0.5 if scale is None else float(scale)
            reason = _kernels().obstacle(q, k, v, _kernels().Call(factor, is_causal, dropout_p))
        if not reason:
            # Drawn outside the operator, so that torch.compile knows that the call is random.
            seed = _kernels().draw_seed(q, dropout_p) if dropout_p else None
            return _forward(q, k, v, factor, is_causal, dropout_p, seed)[0].transpose(1, 2)
        if not torch.backends.cuda.math_sdp_enabled():
            warnings.warn(f"flash-attn cannot serve this call: {reason}.", stacklevel=2)
    return _SDPA._op_dk(_COMPOSITE, *arguments, scale=scale, enable_gqa=enable_gqa)


def _obstacle(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, gqa: bool
) -> str | None:
    """Say why a call does not mean to the kernels what it means to PyTorch."""
    tensors = (query, key, value)
    if mask is not None:
        return "it has a mask"
    if any(type(t) not in _ORDINARY or t.is_nested or t.layout != torch.strided for t in tensors):
        return "its tensors are nested, sparse or of a subclass"
    is_transformed = any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors))
    if is_transformed or torch.autograd.forward_ad._current_level >= 0:
        return "it is under torch.func or forward-mode differentiation"
    if any(tensor.ndim != 4 or tensor.numel() == 0 for tensor in tensors):
        return "its tensors must have four dimensions, none of them empty"
    if query.shape[0] != key.shape[0] or (query.shape[1] != key.shape[1] and not gqa):
        return "it broadcasts sequences or heads"
    if causal and query.shape[2] != key.shape[2]:
        # PyTorch aligns the first query with the first key, and flash-attn the last with the last.
        return "it is causal, with unequal numbers of queries and keys"
    return None


_CALL = "float scale, bool causal, float dropout_p, Tensor? seed"


@torch.library.custom_op(
    "flash_attn_sdpa::forward",
    mutates_args=(),
    schema=f"(Tensor q, Tensor k, Tensor v, {_CALL}) -> (Tensor, Tensor)",
)
def _forward(q: Tensor, k: Tensor, v: Tensor, *call: Any) -> tuple[Tensor, Tensor]:
    out, sums, _ = _kernels().forward(q, k, v, _kernels().Call(*call))
    return out, sums


@_forward.register_fake
def _forward_shapes(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, length, heads, _size = q.shape
    return torch.empty_like(q), q.new_empty((batch, heads, length), dtype=torch.float32)


@torch.library.custom_op(
    "flash_attn_sdpa::backward",
    mutates_args=(),
    schema=f"(Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, Tensor sums, {_CALL})"
    " -> (Tensor, Tensor, Tensor)",
)
def _backward(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, sums: Tensor, *call: Any
) -> tuple[Tensor, ...]:
    gradients = _backward_shapes(dout, q, k, v)
    _kernels().backward(dout, (q, k, v, out, sums), gradients, _kernels().Call(*call))
    return gradients


def _backward_shapes(dout: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, *ctx.call, seed = inputs
    ctx.save_for_backward(q, k, v, *output, seed)


def _gradients(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *saved, seed = ctx.saved_tensors
    if torch.is_grad_enabled() and seed is None:
        gradients = _differentiable_gradients(dout, saved[:3], *ctx.call[:2])
    else:
        gradients = _backward(dout, *saved, *ctx.call, seed)
    return *gradients, None, None, None, None


def _differentiable_gradients(
    dout: Tensor, inputs: list[Tensor], scale: float, causal: bool
) -> tuple[Tensor, ...]:
    """For create_graph=True. The kernels have no second derivative, and the plain code has."""
    views = [tensor.transpose(1, 2).requires_grad_() for tensor in inputs]
    out, _ = torch._scaled_dot_product_attention_math(
        *views, is_causal=causal, scale=scale, enable_gqa=True
    )
    gradients = torch.autograd.grad(out, views, dout.transpose(1, 2), create_graph=True)
    return tuple(gradient.transpose(1, 2) for gradient in gradients)


_backward.register_fake(_backward_shapes)
_forward.register_autograd(_gradients, setup_context=_save)
