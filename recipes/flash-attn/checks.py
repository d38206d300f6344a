"""`python checks.py WORK DEVICE`: prints how far the kernels are from plain attention in float32.

On the CPU the kernels run in Triton's interpreter, which has no bfloat16. On the dry-run GPU
whatever is read back is arbitrary, so nothing that runs there branches on a result.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import accumulate
from typing import Any
from unittest import TestCase, mock

# Triton reads this as it is imported.
os.environ["TRITON_INTERPRET"] = str(int(sys.argv[2] == "cpu"))

import flash_attn
import torch
from flash_attn.flash_attn_triton_amd import interface_fa, utils
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

DEVICE = sys.argv[2]
Pairs = Iterator[tuple[Tensor, Tensor]]
Function = Callable[..., Tensor]
expect = TestCase()


def plain(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    softmax_scale: float | None = None,
    alibi_slopes: Tensor | None = None,
    kept: Tensor | float = 1.0,
) -> Tensor:
    """Attention as flash-attn defines it, over (batch, length, heads, size)."""
    k, v = (tensor.repeat_interleave(q.shape[2] // k.shape[2], 2) for tensor in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * (softmax_scale or q.shape[3] ** -0.5)
    ahead = torch.arange(-k.shape[1], 0) - torch.arange(-q.shape[1], 0)[:, None]
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.cpu()[:, None, None] * ahead.abs()
    hidden = (ahead > 0) & causal
    weights = scores.masked_fill(hidden, -1e30).softmax(-1).masked_fill(hidden, 0)
    return torch.einsum("bhqk,bkhd->bqhd", weights * kept, v)


def inputs(queries: int, keys: int, heads: int = 2, size: int = 64, batch: int = 1) -> list[Tensor]:
    """Two heads of queries share each head of keys."""
    shapes = [(queries, heads), (keys, heads // 2), (keys, heads // 2)]
    return [torch.randn(batch, *shape, size).half() for shape in shapes]


def compare(ours: Function, reference: Function, tensors: Sequence[Tensor]) -> Pairs:
    """The output and each gradient, with a gradient that is not laid out like the output."""
    given = [tensor.detach().to(DEVICE).requires_grad_() for tensor in tensors]
    exact = [tensor.detach().float().requires_grad_() for tensor in tensors]
    result, expected = ours(*given), reference(*exact)
    dout = torch.randn(result.transpose(0, -2).shape).to(result.dtype).transpose(0, -2)
    yield result, expected
    yield from zip(
        torch.autograd.grad(result, given, dout.to(DEVICE)),
        torch.autograd.grad(expected, exact, dout.float()),
    )


def dense_case(tensors: Sequence[Tensor], view: Function = lambda t: t, **options: Any) -> Pairs:
    def using(function: Function) -> Function:
        return lambda *tensors: function(*map(view, tensors), **options)

    return compare(using(flash_attn.flash_attn_func), using(plain), tensors)


def packed_case(queries: Sequence[int], keys: Sequence[int], causal: bool, size: int = 64) -> Pairs:
    starts = [torch.tensor([0, *accumulate(each)]).int().to(DEVICE) for each in (queries, keys)]

    def ours(*tensors: Tensor) -> Tensor:
        longest = max(queries), max(keys)
        return flash_attn.flash_attn_varlen_func(*tensors, *starts, *longest, causal=causal)

    def one_by_one(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        parts = zip(q[None].split(queries, 1), k[None].split(keys, 1), v[None].split(keys, 1))
        return torch.cat([plain(*part, causal)[0] for part in parts])

    tensors = [tensor[0] for tensor in inputs(sum(queries), sum(keys), size=size)]
    return compare(ours, one_by_one, tensors)


def dropout_case(attend: Function, causal: bool) -> Pairs:
    """With the seed fixed, values that are an identity matrix show which weights were kept."""
    q, k, v = inputs(100, 100, size=128, batch=2)

    def seeded(*tensors: Tensor) -> Tensor:
        torch.manual_seed(1)
        return attend(*tensors, dropout_p=0.25, causal=causal)

    identity = torch.eye(100, 128).half()[None, :, None].repeat(2, 1, 1, 1)
    probe = [tensor.to(DEVICE) for tensor in (q, k, identity)]
    first, second = seeded(*probe), attend(*probe, dropout_p=0.25, causal=causal)
    kept = first.cpu()[..., :100].transpose(1, 2) != 0
    assert abs(kept.tril().sum() / torch.ones_like(kept).tril().sum() - 0.75) < 0.02
    assert not first.equal(second), "two steps dropped the same weights"
    assert not kept[0].equal(kept[1]), "two sequences dropped the same weights"
    assert not kept[:, 0].equal(kept[:, 1]), "two heads dropped the same weights"
    return compare(seeded, partial(plain, causal=causal, kept=kept / 0.75), (q, k, v))


def rotated(tensor: Tensor, angles: Tensor) -> Tensor:
    first, second = tensor.chunk(2, -1)
    cos, sin = (each[:, None].half().float() for each in (angles.cos(), angles.sin()))
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def cache_case(lengths: list[int], new: int, causal: bool, size: int, rotary: bool) -> Pairs:
    """Decoding from some rows of a cache whose unused places hold NaN."""
    q, k, v = inputs(max(new, 2), new, size=size, batch=len(lengths))
    _, *caches = inputs(0, 150, size=size, batch=len(lengths) + 1)
    rows, angles = range(len(lengths), 0, -1), torch.rand(150, size // 2) * 6
    for cache in caches:
        for row, length in zip(rows, lengths):
            cache[row, length:] = torch.nan
    options = {"cache_seqlens": torch.tensor(lengths), "cache_batch_idx": torch.tensor(rows)}
    options = {name: tensor.int() for name, tensor in options.items()}
    if new:
        options |= {"k": k, "v": v}
    if rotary:
        options |= {"rotary_cos": angles.cos().half(), "rotary_sin": angles.sin().half()}
    ours = [cache.clone().to(DEVICE) for cache in caches]
    options = {name: tensor.to(DEVICE) for name, tensor in options.items()}
    result = flash_attn.flash_attn_with_kvcache(
        q.to(DEVICE), *ours, causal=causal, rotary_interleaved=False, **options
    )
    for at, (row, length) in enumerate(zip(rows, lengths)):
        query, key, turns = q[at].float(), k[at].float(), angles[length : length + new]
        if rotary:
            query, key = rotated(query, turns if causal else turns[:1]), rotated(key, turns)
        keys, values = (torch.cat([c[row, :length], t]) for c, t in zip(caches, (key, v[at])))
        yield result[at], plain(query[None], keys[None], values[None].float(), causal)[0]
        if new:
            yield ours[0][row, : length + new], keys


def launches() -> Pairs:
    """Each kernel once, since compiling one for a GPU takes seconds."""
    yield from dense_case([tensor.bfloat16() for tensor in inputs(200, 200)], causal=True)
    yield from packed_case([70, 131], [90, 3], causal=False)
    yield from cache_case([100, 7], 2, causal=True, size=64, rotary=True)

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    long = [tensor.bfloat16().to(DEVICE).requires_grad_() for tensor in inputs(4104, 4104)]
    out = flash_attn.flash_attn_func(*long, causal=True)
    out.backward(torch.ones_like(out))
    used = torch.cuda.max_memory_allocated() - before
    assert used < 4104**2, f"{used} bytes could hold a matrix of queries by keys"


def dense() -> Pairs:
    for causal in (False, True):
        for queries, keys in ((1, 1), (128, 128), (141, 141), (37, 203), (203, 37)):
            yield from dense_case(inputs(queries, keys), causal=causal)
        yield from dense_case(inputs(99, 20, heads=4, size=20, batch=2), causal=causal)
        slopes = torch.tensor([0.5, 0.03], device=DEVICE)
        options = {"causal": causal, "softmax_scale": 0.05, "alibi_slopes": slopes}
        yield from dense_case(inputs(33, 50, size=256), **options)

        # As a fused projection gives them: heads first, and cut from wider rows.
        wide = [tensor.transpose(1, 2).contiguous() for tensor in inputs(40, 40, 4, 128, 2)]
        yield from dense_case(wide, lambda t: t.transpose(1, 2)[..., :64], causal=causal)

    q, k, v = inputs(20, 37)
    q[..., 0], k[..., 0] = 16, -8  # Every score is far below the 0 of a block's padding.
    yield from dense_case((q, k, v))
    qkv = torch.randn(1, 50, 3, 2, 64).half()
    yield from compare(flash_attn.flash_attn_qkvpacked_func, lambda t: plain(*t.unbind(2)), [qkv])


def packed() -> Pairs:
    for causal in (False, True):
        yield from packed_case([1, 130, 0, 64, 17], [1, 130, 0, 64, 17], causal)
        yield from packed_case([70, 5, 140, 3], [2, 150, 30, 0], causal, size=40)


def small_blocks() -> Pairs:
    """The blocks of the GPUs that have no matrix instructions."""
    with mock.patch.object(utils, "wants_small_blocks", return_value=True):
        for causal in (False, True):
            yield from packed_case([67, 21, 75], [67, 75, 21], causal)


def dropout() -> Pairs:
    for causal in (False, True):
        yield from dropout_case(flash_attn.flash_attn_func, causal)


def decoding() -> Pairs:
    yield from cache_case([100, 0], 0, causal=False, size=40, rotary=False)
    for causal in (False, True):
        yield from cache_case([70, 147], 3, causal, size=64, rotary=True)


def refusals() -> Pairs:
    """What the kernels lack is an error. A window that hides nothing is served."""
    attend, tensors = flash_attn.flash_attn_func, inputs(20, 20)
    q, k, v = (tensor.to(DEVICE) for tensor in tensors)
    for options in ({"window_size": (18, -1)}, {"window_size": (-1, 18)}, {"softcap": 30.0}):
        expect.assertRaises(NotImplementedError, attend, q, k, v, **options)
    table = torch.zeros(1, 1, dtype=torch.int32, device=DEVICE)
    with expect.assertRaisesRegex(NotImplementedError, "block_table"):
        flash_attn.flash_attn_with_kvcache(q, k, v, block_table=table)
    expect.assertRaisesRegex(RuntimeError, "float16", attend, q.float(), k.float(), v.float())
    too_long = torch.empty(1, 2**24, 2, 64, dtype=torch.float16, device="meta")
    call = interface_fa.Call(scale=1.0, causal=False)
    expect.assertIn("2**31", interface_fa.obstacle(too_long, too_long, too_long, call))
    yield from compare(partial(attend, window_size=(19, 19)), plain, tensors)


@contextmanager
def kernels_used(times: int) -> Iterator[None]:
    with mock.patch.object(interface_fa, "forward", wraps=interface_fa.forward) as forward:
        yield
    assert forward.call_count == times, f"the kernels ran {forward.call_count} times, not {times}"


def heads_first(*tensors: Tensor) -> list[Tensor]:
    return [tensor.transpose(1, 2) for tensor in tensors]


def through_sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, **options: Any) -> Tensor:
    out = sdpa(*heads_first(q, k, v), is_causal=causal, enable_gqa=True, **options)
    return out.transpose(1, 2)


def routed(times: int, function: Function, tensors: Sequence[Tensor]) -> Pairs:
    """In float32 on the CPU, the same function runs PyTorch's own code."""
    with kernels_used(times):
        yield from compare(function, function, tensors)


def sdpa_launches() -> Pairs:
    """Eagerly, under autocast and compiled, with the kernels that `launches` has compiled."""
    attend = partial(through_sdpa, causal=True)

    def cast(*tensors: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            return attend(*(tensor.float() for tensor in tensors))

    tensors = [tensor.bfloat16() for tensor in inputs(200, 200)]
    for function in (attend, cast, torch.compile(attend, fullgraph=True)):
        with kernels_used(1):
            yield from compare(function, partial(plain, causal=True), tensors)


def sdpa_served() -> Pairs:
    tensors = inputs(21, 21, batch=2, size=20)
    causal = partial(through_sdpa, causal=True, scale=0.3)
    yield from routed(1, causal, tensors)
    yield from routed(1, through_sdpa, inputs(5, 70))
    yield from routed(
        1, lambda q, k, v: through_sdpa(q[..., ::2], k[..., ::2], v[..., 10:]), tensors
    )
    yield from routed(1, lambda q, k, v: through_sdpa(q, k.expand_as(q), v.expand_as(q)), tensors)
    yield from routed(2, partial(checkpoint, causal, use_reentrant=False), tensors)
    yield from dropout_case(through_sdpa, causal=True)

    def with_penalty(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.autograd.grad(causal(q, k.detach(), v).sum(), q, create_graph=True)[0] + k

    yield from routed(1, with_penalty, tensors)

    def cast(*tensors: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.float16):
            return causal(*(tensor.float() for tensor in tensors))

    compiled = torch.compile(causal, backend="aot_eager", fullgraph=True, dynamic=True)
    for function in (cast, compiled, sdpa_kernel(SDPBackend.FLASH_ATTENTION)(causal)):
        with kernels_used(1):
            yield from compare(function, causal, tensors)
    for function in (causal, compiled):
        with kernels_used(1), torch.inference_mode():
            result = function(*(tensor.to(DEVICE) for tensor in tensors))
        yield result, causal(*(tensor.float() for tensor in tensors))


def sdpa_passed_on() -> Pairs:
    def masked(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return through_sdpa(q, k, v, attn_mask=torch.ones(9, 9, device=q.device).triu().bool())

    def nested(*tensors: Tensor) -> Tensor:
        q, k, v = (torch.nested.as_nested_tensor(list(t.transpose(1, 2)[:, :1])) for t in tensors)
        return sdpa(q, k, v).to_padded_tensor(0)

    def tangent(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with torch.autograd.forward_ad.dual_level():
            out = through_sdpa(torch.autograd.forward_ad.make_dual(q, q.flip(1)), k, v)
            return torch.autograd.forward_ad.unpack_dual(out).tangent.detach() + q + k + v

    tensors = inputs(9, 9, batch=2)
    functions: list[Function] = [
        masked,
        nested,
        tangent,
        partial(through_sdpa, scale=-0.1),
        sdpa_kernel(SDPBackend.MATH)(through_sdpa),
        torch.func.grad(lambda *tensors: through_sdpa(*tensors).sum()),
        lambda *tensors: torch.vmap(through_sdpa)(*(tensor[None] for tensor in tensors)),
        lambda *tensors: through_sdpa(*(tensor.float() for tensor in tensors)),
        lambda q, k, v: through_sdpa(q[:, :4], k, v, causal=True),
        lambda q, k, v: through_sdpa(q, k, v[..., :32]),
        lambda q, k, v: through_sdpa(q, k[:1], v[:1]),
        lambda q, k, v: through_sdpa(q, k[:, :0], v[:, :0]) + q,
        lambda q, k, v: sdpa(q[:, :, 0], k[:, :, 0], v[:, :, 0]),
    ]
    for function in functions:
        yield from routed(0, function, tensors)
    yield from routed(0, through_sdpa, inputs(9, 9, size=264))


def on_the_cpu() -> None:
    """Have the operators take tensors on the CPU, as they do those on a GPU."""
    for name in ("forward", "backward", "varlen_forward", "varlen_backward"):
        operator = getattr(flash_attn.flash_attn_interface, f"_flash_attn_{name}")
        operator.register_kernel("cpu")(operator._init_fn)
    # The rotary kernel is launched through these two, which want a GPU and a compiled kernel.
    torch.cuda.device, torch.library.wrap_triton = nullcontext, lambda kernel: kernel
    if dispatch := sys.modules.get("flash_attn_sdpa._dispatch"):  # PyTorch has imported it.
        dispatch.register("CPU")


if __name__ == "__main__":
    if DEVICE == "cpu":
        on_the_cpu()
    torch.manual_seed(0)
    for result, expected in globals()[sys.argv[1]]():
        error = (result.cpu().float() - expected).abs().max()
        print("difference", (error / expected.abs().max().clamp(min=0.1)).item())
