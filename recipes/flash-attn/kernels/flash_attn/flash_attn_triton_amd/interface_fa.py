"""What flash-attn calls in place of its CUDA library: rocforge's front for the Triton kernels.

It replaces its makers' module of this name, which passes over windows, soft caps and paged caches
in silence, and drops the same weights in every step. This one refuses what the kernels cannot do.
The five functions at the end have the CUDA library's arguments and results.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from flash_attn.flash_attn_triton_amd import bwd_prefill_split, fwd_decode, fwd_prefill
from flash_attn.layers.rotary import apply_rotary_emb
from torch import Tensor
from torch.nn.functional import pad

_LARGEST_HEAD = 256
_LARGEST_GRID = 65535
_LARGEST_OFFSET = 2**31 - 1
_UNKNOWN_TO_TRITON = ("gfx803", "gfx900", "gfx906")
_NO_FP8 = (None,) * 4


class Packing(NamedTuple):
    """Where each sequence starts in tensors that hold them end to end, and the longest ones."""

    starts_q: Tensor
    starts_k: Tensor
    longest_q: int
    longest_k: int


class Call(NamedTuple):
    """All that the two passes share, apart from their tensors."""

    scale: float
    causal: bool
    dropout_p: float = 0.0
    seed: Tensor | None = None
    alibi_slopes: Tensor | None = None
    packing: Packing | None = None

    def batch(self, q: Tensor) -> int:
        return len(self.packing.starts_q) - 1 if self.packing else q.shape[0]

    def slopes(self, q: Tensor) -> Tensor | None:
        if self.alibi_slopes is None:
            return None
        return self.alibi_slopes.expand(self.batch(q), q.shape[-2])

    def layout(self, q: Tensor, k: Tensor) -> tuple[str, Tensor | None, Tensor | None, int, int]:
        if not self.packing:
            return "bshd", None, None, q.shape[1], k.shape[1]
        starts_q, starts_k, longest_q, longest_k = self.packing
        return "thd", starts_q.int().contiguous(), starts_k.int().contiguous(), longest_q, longest_k


def obstacle(q: Tensor, k: Tensor, v: Tensor, call: Call) -> str | None:
    """Say why the kernels cannot serve a call, whose tensors are (batch, length, heads, size)."""
    if not q.dtype == k.dtype == v.dtype or q.dtype not in (torch.float16, torch.bfloat16):
        return "query, key and value must all be float16, or all bfloat16"
    if not q.device == k.device == v.device:
        return "query, key and value must be on one device"
    if not q.ndim == k.ndim == (3 if call.packing else 4) or k.shape != v.shape:
        return "key and value must have one shape, with as many dimensions as the query"
    if not 0 < q.shape[-1] == k.shape[-1] <= _LARGEST_HEAD:
        return f"all heads must have one size, of at most {_LARGEST_HEAD}"
    if not k.shape[-2] or q.shape[-2] % k.shape[-2]:
        return "the key's heads must divide the query's"
    if call.batch(q) > _LARGEST_GRID or q.shape[-2] > _LARGEST_GRID:
        return f"there may be at most {_LARGEST_GRID} sequences, and as many heads"
    if any(t.numel() > _LARGEST_OFFSET or _last_offset(t) > _LARGEST_OFFSET for t in (q, k, v)):
        return "each tensor must span fewer than 2**31 elements"
    if not (call.scale > 0 and 0 <= call.dropout_p < 1):
        return "the scale must be positive, and dropout at least 0 and below 1"
    if q.is_cuda and (gpu := _processor(q)) in _UNKNOWN_TO_TRITON:
        return f"Triton cannot compile for {gpu}"
    return None


def _last_offset(tensor: Tensor) -> int:
    return sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def _processor(tensor: Tensor) -> str:
    return str(torch.cuda.get_device_properties(tensor.device).gcnArchName.partition(":")[0])


def draw_seed(q: Tensor, dropout_p: float) -> Tensor:
    """Dropout follows torch.manual_seed, and a call without it leaves the generator alone."""
    if dropout_p:
        return torch.randint(2**62, (2,), device=q.device)
    return q.new_empty(2, dtype=torch.int64)


def forward(
    q: Tensor, k: Tensor, v: Tensor, call: Call, return_softmax: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, the log of each query's sum of weights, and the weights if wanted."""
    out = torch.zeros_like(q)
    with torch.cuda.device_of(q):  # Triton launches on the current GPU, wherever the tensors are.
        sums, weights = fwd_prefill.attention_prefill_forward_triton_impl(
            *(q, k, v, out, call.scale, call.slopes(q), call.causal, None, *call.layout(q, k)),
            *(None, None, call.dropout_p, call.seed, 0, return_softmax, False, *_NO_FP8),
        )
    return out, sums, weights if return_softmax else q.new_empty(0)


def backward(
    dout: Tensor, saved: tuple[Tensor, ...], gradients: tuple[Tensor, ...], call: Call
) -> Tensor:
    """Fill dq, dk and dv from the `saved` q, k, v, output and sums. Return each dout · output."""
    q, k, *_ = saved
    if _last_offset(dout) > _LARGEST_OFFSET:
        dout = dout.contiguous()
    with torch.cuda.device_of(q):
        return bwd_prefill_split.attention_prefill_backward_triton_split_impl(
            *(dout, *saved, *(gradient.zero_() for gradient in gradients)),
            *(call.scale, call.slopes(q), call.causal, *call.layout(q, k)),
            *(call.dropout_p, call.seed, 0, False, *_NO_FP8, *_NO_FP8),
        )


def _require(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    call: Call,
    window: tuple[int, int],
    softcap: float,
    **absent: Tensor | None,
) -> None:
    if reason := obstacle(q, k, v, call):
        raise RuntimeError(f"flash-attn cannot serve this call: {reason}.")
    *_, queries, keys = call.layout(q, k)
    left, right = window
    wanted = {
        "a sliding window": 0 <= left < keys - 1 or (0 <= right < queries - 1 and not call.causal),
        "softcap": softcap > 0,
        **{name: tensor is not None for name, tensor in absent.items()},
    }
    if lacking := [feature for feature, is_wanted in wanted.items() if is_wanted]:
        raise NotImplementedError(
            f"flash-attn's Triton kernels do not support {' or '.join(lacking)}. Use PyTorch's "
            'flex_attention, or in transformers attn_implementation="flex_attention" or "eager".'
        )


def _require_batch(queries: int, keys: int) -> None:
    if queries != keys:
        raise RuntimeError(f"There are {queries} sequences of queries, and {keys} of keys.")


# fmt: off
def fwd(
    q: Tensor, k: Tensor, v: Tensor, out: None, alibi_slopes: Tensor | None,
    dropout_p: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    return_softmax: bool, generator: None,
) -> tuple[Tensor, ...]:
    call = Call(scale, causal, dropout_p, draw_seed(q, dropout_p), alibi_slopes)
    _require(q, k, v, call, (left, right), softcap, out=out, generator=generator)
    _require_batch(len(q), len(k))
    return *forward(q, k, v, call, return_softmax), call.seed


def bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, sums: Tensor,
    dq: Tensor, dk: Tensor, dv: Tensor, alibi_slopes: Tensor | None,
    dropout_p: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: None, seed: Tensor | None,
) -> tuple[Tensor, ...]:
    call = Call(scale, causal, dropout_p, seed, alibi_slopes)
    _require(q, k, v, call, (left, right), softcap)
    delta = backward(dout, (q, k, v, out, sums.contiguous()), (dq, dk, dv), call)
    # torch.compile has been told to expect the CUDA library's padding.
    return dq, dk, dv, pad(delta, (0, -q.shape[1] % 128))


def varlen_fwd(
    q: Tensor, k: Tensor, v: Tensor, out: None, starts_q: Tensor, starts_k: Tensor,
    seqused_k: None, leftpad_k: None, block_table: None, alibi_slopes: Tensor | None,
    longest_q: int, longest_k: int, dropout_p: float, scale: float, zero_tensors: bool,
    causal: bool, left: int, right: int, softcap: float, return_softmax: bool, generator: None,
) -> tuple[Tensor, ...]:
    packing = Packing(starts_q, starts_k, longest_q, longest_k)
    call = Call(scale, causal, dropout_p, draw_seed(q, dropout_p), alibi_slopes, packing)
    _require(
        q, k, v, call, (left, right), softcap, out=out, generator=generator,
        seqused_k=seqused_k, leftpad_k=leftpad_k, block_table=block_table,
    )
    _require_batch(len(starts_q) - 1, len(starts_k) - 1)
    output, sums, weights = forward(q, k, v, call, return_softmax)
    return output, sums.T.contiguous(), weights, call.seed


def varlen_bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, sums: Tensor,
    dq: Tensor, dk: Tensor, dv: Tensor, starts_q: Tensor, starts_k: Tensor,
    alibi_slopes: Tensor | None, longest_q: int, longest_k: int, dropout_p: float, scale: float,
    zero_tensors: bool, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: None, seed: Tensor | None,
) -> tuple[Tensor, ...]:
    packing = Packing(starts_q, starts_k, longest_q, longest_k)
    call = Call(scale, causal, dropout_p, seed, alibi_slopes, packing)
    _require(q, k, v, call, (left, right), softcap)
    delta = backward(dout, (q, k, v, out, sums.contiguous().T), (dq, dk, dv), call)
    return dq, dk, dv, pad(delta.T, (0, 128 * call.batch(q)))


def fwd_kvcache(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor | None, v: Tensor | None,
    lengths: Tensor | None, cos: Tensor | None, sin: Tensor | None, rows: Tensor | None,
    cache_leftpad: None, block_table: None, alibi_slopes: Tensor | None, out: None,
    scale: float, causal: bool, left: int, right: int, softcap: float,
    interleaved: bool, num_splits: int,
) -> tuple[Tensor, Tensor]:
    # fmt: on
    call = Call(scale, causal, alibi_slopes=alibi_slopes)
    absent = {"cache_leftpad": cache_leftpad, "block_table": block_table, "out": out}
    _require(q, k_cache, v_cache, call, (left, right), softcap, **absent)
    _require_batch(len(q), len(k_cache if rows is None else rows))
    if k is not None and v is not None and lengths is not None:
        lengths = lengths[: len(q)]  # A number was repeated for each row of the cache.
        if cos is not None:
            rotation = (cos, sin, interleaved, False, lengths)
            k = apply_rotary_emb(k, *rotation)
            # Queries that are not causal all stand at the first new position.
            q = apply_rotary_emb(q if causal else q.flatten(1, 2)[:, None], *rotation).view(q.shape)
        batch = torch.arange(len(q), device=q.device) if rows is None else rows
        places = batch[:, None], lengths[:, None] + torch.arange(k.shape[1], device=q.device)
        k_cache[places], v_cache[places] = k, v
        lengths = lengths + k.shape[1]
    elif any(tensor is not None for tensor in (k, v, cos)):
        raise RuntimeError("New keys and rotary embedding need all of k, v and cache_seqlens.")
    output = q.new_zeros(q.shape)
    with torch.cuda.device_of(q):
        sums = fwd_decode.attention_decode_forward_triton_impl(
            *(q, k_cache, v_cache, None, None, output, scale, causal, call.slopes(q), "bshd"),
            *(None if lengths is None else lengths.contiguous(), rows),
        )
    return output, sums.unflatten(0, (len(q), q.shape[2]))
