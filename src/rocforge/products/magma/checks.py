"""MAGMA's checks: a C program is built against it, and its answers are compared with theory."""

import math
from collections.abc import Iterator, Sequence

from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import choose_gpu

_N = 8
_TOLERANCE = 1e-12
_MATRIX = [[{0: 2, 1: -1}.get(abs(i - j), 0) for j in range(_N)] for i in range(_N)]
_PIVOTS = [(k + 1) / k for k in range(1, _N + 1)]
_EIGENVALUES = [2 - 2 * math.cos(k * math.pi / (_N + 1)) for k in range(1, _N + 1)]
_SQUARE = [
    sum(_MATRIX[i][k] * _MATRIX[k][j] for k in range(_N)) for i in range(_N) for j in range(_N)
]


def checks(
    room: TestEnvironment, subject: TestedProduct, flags: Sequence[str] = ()
) -> Iterator[Outcome]:
    """`flags` lead the compiler to a ROCm outside the prefix."""
    program = room.compile(DATA / "magma/smoke.c", *flags, *room.flags_for("magma", "amdhip64"))
    yield Outcome("link", "passed", "a C program compiled against the headers and linked")

    answers = _answers(room.run(program))
    version = " ".join(answers.get("version", ()))
    if version == subject.version:
        yield Outcome("version", "passed", f"MAGMA {version}")
    else:
        yield Outcome("version", "failed", f"MAGMA says {version}; its package, {subject.version}")
    yield _compare("LU factorisation", answers.get("lu", ()), _PIVOTS)
    yield _compare("eigenvalues", answers.get("eigenvalues", ()), _EIGENVALUES)

    gpu = choose_gpu("GEMM on a GPU", answers.get("gpus", ()), subject.targets)
    if isinstance(gpu, Outcome):
        yield gpu
    else:
        yield _compare(
            "GEMM on a GPU", _answers(room.run(program, str(gpu))).get("gemm", ()), _SQUARE
        )


def _answers(output: str) -> dict[str, list[str]]:
    return {words[0]: words[1:] for words in map(str.split, output.splitlines()) if words}


def _compare(check: str, answer: Sequence[str], expected: Sequence[float]) -> Outcome:
    if len(answer) != len(expected):
        return Outcome(check, "failed", "MAGMA gave no result")
    errors = [abs(float(text) - value) for text, value in zip(answer, expected, strict=True)]
    worst = math.nan if any(map(math.isnan, errors)) else max(errors)
    detail = f"{len(expected)} values, off by at most {worst:.1e}"
    return Outcome(check, "passed" if worst <= _TOLERANCE else "failed", detail)
