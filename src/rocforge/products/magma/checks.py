"""MAGMA's checks: C programs are built against it, and run on the CPU and on the GPUs at hand."""

import math
from collections.abc import Iterator, Sequence

from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device, on_gpus

_N = 8
_TOLERANCE = 1e-12
_PIVOTS = [(k + 1) / k for k in range(1, _N + 1)]
_EIGENVALUES = [2 - 2 * math.cos(k * math.pi / (_N + 1)) for k in range(1, _N + 1)]
# Each check's name, the program's argument, and the kernel of MAGMA's own that does the work.
_ON_A_GPU = (
    ("MAGMA GEMM", "gemm", r"gemm_\w*kernel"),
    ("MAGMA batched LU", "batched-lu", "getrf|getf2"),
)


def checks(
    environment: TestEnvironment, product: TestedProduct, flags: Sequence[str] = ()
) -> Iterator[Outcome]:
    """`flags` lead the compiler to a ROCm outside the prefix."""
    flags = [*flags, *environment.flags_for("magma", "amdhip64")]
    program = environment.compile(DATA / "magma/smoke.c", *flags)
    yield Outcome("link", "passed", "a C program compiled against the headers and linked")

    answers = _answers(environment.run(program))
    version = " ".join(answers.get("version", ()))
    if version == product.version:
        yield Outcome("version", "passed", f"MAGMA {version}")
    else:
        yield Outcome("version", "failed", f"MAGMA says {version}; its package, {product.version}")
    yield _compare("LU factorisation", answers.get("lu", ()), _PIVOTS)
    yield _compare("eigenvalues", answers.get("eigenvalues", ()), _EIGENVALUES)

    def on_device(device: Device) -> Iterator[Outcome]:
        program = device.compile(DATA / "magma/gpu_checks.c", *flags)
        for name, argument, kernel in _ON_A_GPU:
            yield device.check(name, program, argument, kernels=[kernel], tolerance=_TOLERANCE)

    library = environment.prefix / "lib/libmagma.so"
    yield from on_gpus(environment, product.targets, "MAGMA", on_device, library)


def _answers(output: str) -> dict[str, list[str]]:
    return {words[0]: words[1:] for words in map(str.split, output.splitlines()) if words}


def _compare(check: str, answer: Sequence[str], expected: Sequence[float]) -> Outcome:
    if len(answer) != len(expected):
        return Outcome(check, "failed", "MAGMA gave no result")
    errors = [abs(float(text) - value) for text, value in zip(answer, expected, strict=True)]
    worst = math.nan if any(map(math.isnan, errors)) else max(errors)
    detail = f"{len(expected)} values, off by at most {worst:.1e}"
    return Outcome(check, "passed" if worst <= _TOLERANCE else "failed", detail)
