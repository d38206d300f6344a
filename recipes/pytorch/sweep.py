"""Runs the operators of PyTorch's own database, OpInfo: `sweep.py DEVICE KIND share|all RESULTS`.

A case is one operator in one type, forward and backward, on OpInfo's samples or on large inputs.
Each adds a line of JSON to RESULTS. Cases that are there already are left out, so that a run can
carry on after a crash. This runs in the Python under test, which may be 3.7.
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import math
import os
import re
import sys
import types
import unittest
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_map

# PyTorch's test library reads the command line and this variable as it is imported. It also imports
# expecttest, which conda-forge lacks, for a base class that OpInfo does not use.
ARGUMENTS, sys.argv[1:] = sys.argv[1:], []
os.environ["PYTORCH_TEST_WITH_ROCM"] = "1" if torch.version.hip else "0"
sys.modules["expecttest"] = types.SimpleNamespace(ACCEPT=False, TestCase=unittest.TestCase)  # type: ignore[assignment]

from torch.testing._internal.common_device_type import onlyCPU  # noqa: E402
from torch.testing._internal.common_methods_invocations import (  # noqa: E402
    ReductionOpInfo,
    SampleInput,
    op_db,
)

# What every build runs, in float32. None of these compiles a kernel.
SHARE = (
    *("add", "cat", "eye", "fill", "index_select", "mm", "tril", "where"),
    *("argmax", "cumsum", "log_softmax", "softmax", "sort", "sum", "topk", "var"),
    *("nn.functional.group_norm", "nn.functional.layer_norm"),
    *("linalg.cholesky_ex", "linalg.lu_factor_ex"),
)
# Its samples reach into the storage around them, which a copy does not have. It is only a view.
READS_BEYOND_ITS_INPUT = "as_strided.partial_views"
SAMPLES_OF_EACH = 4
SECONDS_FOR_A_CASE = 1800
# Relative to a result's largest element, and on top of what the CPU itself loses in this type.
TOLERANCE = {torch.float16: 2e-2, torch.float32: 1e-3, torch.float64: 1e-6}

# These may pick any of several equal elements, and float16 has few values.
CHOOSE_AMONG_TIES = re.compile(r"(^|\.)(arg|m)?(sort|max|min)\b|topk|kthvalue|median|mode|quantile")
FROM_ROCM = re.compile(r"HIP error|_STATUS_|miopenStatus|HIPFFT_|hiprtc|error: ")
NOT_IN_UPSTREAM = re.compile(
    r"not implemented for|not enabled for build|not (yet )?supported|only support|cuSOLVER"
)
BAD_GRID = "invalid configuration"
WAITS_FOR_THE_GPU = "called a synchronizing"

# A case gets the first of these that one of its samples has.
STATUSES = ("failed", "branches", "compared", "ran", "unsupported")


class Case(NamedTuple):
    name: str
    op: Any
    dtype: torch.dtype
    samples: Callable[[], list[SampleInput]]


def name_of(op: Any) -> str:
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def cases(extent: str) -> Iterator[Case]:
    for op in op_db:
        name = name_of(op)
        is_wanted = extent == "all" or name in SHARE
        if not is_wanted or name == READS_BEYOND_ITS_INPUT or onlyCPU in op.decorators:
            continue
        supported = op.supported_dtypes("cuda")
        has_large = name in ALONG_ROWS or name in LARGE or isinstance(op, ReductionOpInfo)
        for dtype in TOLERANCE if extent == "all" else [torch.float32]:
            title = f"{name} {str(dtype).partition('.')[2]}"
            if dtype in supported and dtype is not torch.float64:
                yield Case(title, op, dtype, partial(own_samples, op, dtype))
            if dtype in supported and has_large:
                yield Case(f"{title} large", op, dtype, partial(large_samples, op, dtype))
        # An operator that takes neither type, such as gcd, gets one that it does take.
        if extent == "all" and not {torch.float16, torch.float32} & set(supported):
            for dtype in sorted(supported, key=str)[:1]:
                title = f"{name} {str(dtype).partition('.')[2]}"
                yield Case(title, op, dtype, partial(own_samples, op, dtype))


def own_samples(op: Any, dtype: torch.dtype) -> list[SampleInput]:
    """Return a few of OpInfo's, from the largest down. The CPU makes them: that takes numbers."""
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    samples = sorted(
        op.sample_inputs("cpu", dtype, requires_grad=differentiable),
        key=lambda sample: -sum(tensor.numel() for tensor in tensors_in(arguments_of(sample))),
    )
    return samples[:: math.ceil(len(samples) / SAMPLES_OF_EACH) or 1]


# OpInfo's samples have a few dozen elements, and PyTorch picks other kernels as sizes grow. These
# rows are odd, and lie beyond each of 512, 1,024 and 4,096, and beyond what one block reduces.
ROWS = ((2, 781), (3, 2051), (130, 4099), (1, 300_007))
# What follows the input, for each operator that works along its last dimension.
ALONG_ROWS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp", "sort", "argsort"), (-1,)),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"), (-1,)),
    **dict.fromkeys(("max.reduction_with_dim", "min.reduction_with_dim", "var_mean"), (-1,)),
    **dict.fromkeys(("median", "nanmedian", "mode", "unique", "nn.functional.normalize"), ()),
    "topk": (300,),
    "kthvalue": (300,),
    "quantile": (0.3, -1),
    "norm": (2, -1),
}
IMAGES = ((130, 8, 3, 3), (2, 6, 67, 65))
MATRICES = ((300, 300), (3, 33, 33), (2, 300, 300), (1030, 1030))


def distinct(*shape: int) -> torch.Tensor:
    """Return numbers from -2 to 2 in no order, of which no two are equal in float32."""
    count = torch.Size(shape).numel()
    return (torch.randperm(count, dtype=torch.float64) * 4 / count - 2).reshape(shape)


def invertible(*shape: int) -> torch.Tensor:
    """Return well-conditioned matrices, whose LU factorisation must exchange rows."""
    rows = shape[-1]
    return (distinct(*shape) / rows**0.5 + 4 * torch.eye(rows))[..., torch.randperm(rows), :]


def positive(*shape: int) -> torch.Tensor:
    matrices = invertible(*shape)
    return matrices @ matrices.mT / 16


def lower(*shape: int) -> torch.Tensor:
    return torch.linalg.cholesky(positive(*shape))


def on_matrices(
    *makers: Callable[..., torch.Tensor], **options: Any
) -> Callable[[], list[tuple[Any, ...]]]:
    return lambda: [(*(make(*shape) for make in makers), options) for shape in MATRICES]


def on_images(arguments: Callable[[int], tuple[Any, ...]]) -> Callable[[], list[tuple[Any, ...]]]:
    return lambda: [(distinct(*shape), *arguments(shape[1]), {}) for shape in IMAGES]


# The calls of each other operator: its arguments, and then its keyword arguments.
LARGE: dict[str, Callable[[], list[tuple[Any, ...]]]] = {
    "nn.functional.layer_norm": lambda: [
        (distinct(rows, width), [width], distinct(width), distinct(width), {})
        for rows, width in (*ROWS, (130, 1024), (32_771, 8))
    ],
    "nn.functional.rms_norm": lambda: [
        (distinct(rows, width), [width], distinct(width), {}) for rows, width in ROWS
    ],
    "nn.functional.group_norm": on_images(lambda c: (2, distinct(c), distinct(c))),
    "nn.functional.batch_norm": on_images(lambda c: (None, None, distinct(c), distinct(c), True)),
    "nn.functional.instance_norm": on_images(lambda c: (None, None, distinct(c), distinct(c))),
    **dict.fromkeys(
        ("linalg.lu_factor_ex", "linalg.lu", "linalg.inv_ex", "linalg.slogdet", "linalg.qr"),
        on_matrices(invertible),
    ),
    **dict.fromkeys(("linalg.svdvals", "linalg.pinv", "matrix_exp"), on_matrices(invertible)),
    **dict.fromkeys(("linalg.cholesky_ex", "linalg.eigvalsh"), on_matrices(positive)),
    **dict.fromkeys(("linalg.solve_ex", "matmul"), on_matrices(invertible, distinct)),
    "linalg.solve_triangular": on_matrices(lower, distinct, upper=False),
    "cholesky_solve": on_matrices(distinct, lower),
    "cholesky_inverse": on_matrices(lower),
}


def large_samples(op: Any, dtype: torch.dtype) -> list[SampleInput]:
    name = name_of(op)
    if name in LARGE:
        calls = LARGE[name]()
    elif name in ALONG_ROWS:
        calls = [(distinct(*shape), *ALONG_ROWS[name], {}) for shape in ROWS]
    else:
        calls = []
        for shape, dim in (*((shape, 1) for shape in ROWS), ((4099, 130), 0)):
            values = distinct(*shape)
            args, options = next(op.generate_args_kwargs(values, dim=dim))
            calls.append((values, *args, {**options, "dim": dim}))
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")

    def typed(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(dtype).requires_grad_(differentiable)
        return value

    return [
        SampleInput(typed(first), args=tuple(map(typed, rest)), kwargs=options)
        for first, *rest, options in calls
    ]


def arguments_of(sample: SampleInput) -> tuple[list[Any], dict[str, Any]]:
    return [sample.input, *sample.args], sample.kwargs


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def copied(case: Case, sample: SampleInput, device: str, dtype: torch.dtype) -> Any:
    """Return the sample's arguments on a device, with `dtype` in place of the case's own."""

    def copy(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        # tensor_split alone insists on indices that are on the CPU.
        stays = case.op.name == "tensor_split" and value is not sample.input
        new = value.detach().to(
            "cpu" if stays else device,
            dtype if value.dtype == case.dtype else value.dtype,
            copy=True,
        )
        return new.requires_grad_(value.requires_grad)

    args, options = tree_map(copy, arguments_of(sample))
    if options.get("device") or case.op.is_factory_function:
        options["device"] = device
    return args, options


def evaluate(case: Case, sample: SampleInput, args: Any, options: Any) -> list[torch.Tensor]:
    """Return the operator's results, and then the gradients of its inputs."""
    # This function of OpInfo's takes out what is arbitrary, such as the signs of eigenvectors.
    results = tensors_in(sample.output_process_fn_grad(case.op(*args, **options)))
    inputs = [tensor for tensor in tensors_in((args, options)) if tensor.requires_grad]
    outputs = [result for result in results if result.requires_grad and not is_sparse(result)]
    if not inputs or not outputs:
        return results
    weights = [
        torch.arange(output.numel()).cos().reshape(output.shape).to(output, non_blocking=True)
        for output in outputs
    ]
    return results + tensors_in(torch.autograd.grad(outputs, inputs, weights, allow_unused=True))


def is_sparse(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout != torch.strided)


@contextmanager
def stopping_at_read_backs() -> Iterator[None]:
    """Whatever is read back from the dry-run GPU is arbitrary, and so is all that follows from it.

    PyTorch raises at its own first attempt. Those of rocPRIM, Thrust and MAGMA show only in the
    preloaded recipes/gpu-checks/launches.c, and afterwards only ROCm's errors still count.
    """
    watches, has_read = (
        ctypes.c_int.in_dll(ctypes.CDLL(None), f"rocforge_{name}")
        for name in ("watches_read_backs", "has_read_back")
    )
    watches.value = True
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except Exception as error:
        is_rocms = FROM_ROCM.search(str(error)) and BAD_GRID not in str(error)
        if is_rocms or not has_read.value:
            raise
    finally:
        torch.cuda.set_sync_debug_mode("default")
        branches, watches.value, has_read.value = has_read.value, False, False
    if branches:
        raise RuntimeError(WAITS_FOR_THE_GPU)


def on_device(case: Case, sample: SampleInput, device: str, executes: bool) -> list[torch.Tensor]:
    args, options = copied(case, sample, device, case.dtype)
    if executes or device != "cuda":
        return evaluate(case, sample, args, options)
    with stopping_at_read_backs():
        return evaluate(case, sample, args, options)


def on_cpu(case: Case, sample: SampleInput, dtype: torch.dtype) -> list[torch.Tensor] | None:
    """Return None if the CPU lacks the operator in this type, or if its result is random."""
    state = torch.get_rng_state()
    # OpInfo seeds random operators and restores the generator afterwards, which would hide them.
    with mock.patch("torch.manual_seed"), mock.patch("torch.set_rng_state"):
        try:
            results = evaluate(case, sample, *copied(case, sample, "cpu", dtype))
        except (RuntimeError, AssertionError):
            return None
    return results if torch.equal(state, torch.get_rng_state()) else None


def distance(results: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    """Return the largest difference, relative to the largest element of its tensor or to 1."""
    if [result.shape for result in results] != [tensor.shape for tensor in expected]:
        return math.inf
    worst = 0.0
    for i, result in enumerate(results):
        # Rounding what is expected makes it overflow where the result does.
        ours, theirs = plain(result), plain(expected[i].to(result.dtype))
        differences = (ours - theirs).abs()
        differences[(ours == theirs) | (ours.isnan() & theirs.isnan())] = 0
        if differences.numel():
            scale = theirs.abs().nan_to_num(0, 0).max().clamp(min=1)
            worst = max(worst, (differences.nan_to_num(math.inf, math.inf).max() / scale).item())
    return worst


def plain(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    dense = tensor.to_dense() if is_sparse(tensor) else tensor
    return dense.to(torch.complex128 if dense.is_complex() else torch.float64)


def has_one_answer(case: Case) -> bool:
    """OpInfo marks the operators whose results upstream does not compare with the CPU's."""
    if case.name.endswith(" large") and name_of(case.op) in LARGE:
        return True  # these inputs leave no doubt, not even about pivots
    marks = {getattr(decorator, "test_name", None) for decorator in case.op.decorators}
    has_ties = case.dtype is torch.float16 and CHOOSE_AMONG_TIES.search(case.op.name)
    is_arbitrary = getattr(case.op, "has_nondeterministic_output", False)
    return not (has_ties or is_arbitrary or "test_compare_cpu" in marks)


def judge(case: Case, sample: SampleInput, device: str, executes: bool) -> tuple[str, str]:
    """Return one of STATUSES, and what else there is to say."""
    try:
        results = on_device(case, sample, device, executes)
        if not executes or not has_one_answer(case):
            return "ran", ""
        results = [result.cpu() for result in results]
    except Exception as error:
        return judge_error(error)
    precise = torch.float64 if case.dtype.is_floating_point else case.dtype
    references = [on_cpu(case, sample, dtype) for dtype in dict.fromkeys([case.dtype, precise])]
    known = [reference for reference in references if reference is not None]
    if not known:
        return "ran", ""
    rounding = distance(known[0], known[-1])
    allowed = TOLERANCE.get(case.dtype, 1e-3) + 4 * rounding
    difference = min(distance(results, reference) for reference in known)
    if difference <= TOLERANCE.get(case.dtype, 1e-3):
        return "compared", ""
    if difference > allowed:
        shapes = [list(tensor.shape) for tensor in tensors_in(arguments_of(sample))]
        return "failed", f"differs from the CPU by {difference:.1e} for {shapes}"
    # It is no further off than rounding takes the CPU, which says little if that is far.
    return "compared" if allowed < 0.1 else "ran", ""


def judge_error(error: Exception) -> tuple[str, str]:
    text = str(error)
    # A failed run-time compile prints the kernel's source before the compiler's message.
    lines = [line for line in text.splitlines() if FROM_ROCM.search(line)] or text.splitlines()
    message = f"{type(error).__name__}: {''.join(lines[:1]).strip()[:300]}"
    if WAITS_FOR_THE_GPU in text:
        return "branches", ""
    if NOT_IN_UPSTREAM.search(text) and not FROM_ROCM.search(text):
        return "unsupported", message
    return "failed", message


def run(case: Case, device: str, executes: bool) -> tuple[str, str]:
    torch.manual_seed(0)
    try:
        samples = case.samples()
    except RuntimeError as error:  # the CPU lacks something in this type that making them takes
        return judge_error(error)
    verdicts = [judge(case, sample, device, executes) for sample in samples]
    if device == "cuda":
        torch.cuda.synchronize()
    none = ("unsupported", "OpInfo has no sample of it")
    return min(verdicts, key=lambda verdict: STATUSES.index(verdict[0]), default=none)


def append(path: Path, line: str) -> None:
    with path.open("a") as file:
        print(line, file=file)


def main(device: str, kind: str, extent: str, results: str) -> None:
    warnings.simplefilter("ignore")
    done = {json.loads(line)["case"] for line in Path(results).read_text().splitlines()}
    for case in cases(extent):
        if case.name in done:
            continue
        append(Path(os.environ["ROCFORGE_LAUNCH_LOG"]), f"case {case.name}")
        faulthandler.dump_traceback_later(SECONDS_FOR_A_CASE, exit=True)
        status, detail = run(case, device, executes=kind != "dry-run")
        append(Path(results), json.dumps({"case": case.name, "status": status, "detail": detail}))


if __name__ == "__main__":
    main(*ARGUMENTS)
