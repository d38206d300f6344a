"""Running installed packages. A product's checks are `checks` in the module of its name."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion
from rocforge.errors import CheckFailedError
from rocforge.progress import Progress
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import libraries
from rocforge.verify.smoke.environment import ProgramFailedError, TestEnvironment


@dataclass(frozen=True)
class TestedProduct:
    """A product, and what its package says of it."""

    __test__ = False  # for pytest, which goes by the name

    product: str
    version: str
    rocm: RocmVersion
    targets: Sequence[GpuTarget]


def smoke_test(
    room: TestEnvironment,
    subjects: Sequence[TestedProduct],
    targets: Sequence[GpuTarget],
    progress: Progress,
) -> list[Outcome]:
    suites = {"libraries": libraries.checks(room, targets)}
    for subject in subjects:
        module = importlib.import_module(f"rocforge.products.{subject.product}.checks")
        suites[subject.product] = module.checks(room, subject)
    return [outcome for name in suites for outcome in run_suite(name, suites[name], progress)]


def run_suite(name: str, suite: Iterator[Outcome], progress: Progress) -> list[Outcome]:
    outcomes = []
    for outcome in _until_failure(name, suite):
        progress.note(f"    {outcome.status:8} {outcome.title}: {outcome.detail}")
        outcomes.append(outcome)
    return outcomes


def require_passed(outcomes: Sequence[Outcome], next_step: str) -> None:
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        raise CheckFailedError(
            f"The smoke test failed: {failed[0].title}: {failed[0].detail}.", next_step
        )


def _until_failure(name: str, suite: Iterator[Outcome]) -> Iterator[Outcome]:
    try:
        yield from suite
    except ProgramFailedError as error:
        yield Outcome(name, "failed", error.cause)
