"""The smoke test, which runs installed packages. docs/testing.md lists its checks."""

from collections.abc import Iterator, Mapping, Sequence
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
    environment: TestEnvironment,
    targets: Sequence[GpuTarget],
    product_checks: Mapping[str, Iterator[Outcome]],
    recipe_tests: Mapping[str, Sequence[str]],
    *,
    with_libraries: bool = True,
) -> Iterator[Outcome]:
    """Run the recipes' test commands, the checks of every library, and then each product's own.

    `product_checks` is by product and `recipe_tests` by package. A program that fails ends only
    the suite that ran it.
    """
    if recipe_tests:
        yield _recipe_tests(environment, recipe_tests)
    if with_libraries:
        yield from _until_failure("libraries", libraries.checks(environment, targets))
    for name, suite in product_checks.items():
        yield from _until_failure(name, suite)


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


def _recipe_tests(environment: TestEnvironment, tests: Mapping[str, Sequence[str]]) -> Outcome:
    """Run the commands as conda-build would: in bash, with $PREFIX set and its bin/ on PATH."""
    check = "recipes' tests"
    for package, commands in tests.items():
        for command in commands:
            script = f'PATH="$PREFIX/bin:$PATH"\n{command}'
            try:
                environment.run("bash", "-ec", script, env={"PREFIX": str(environment.prefix)})
            except ProgramFailedError as error:
                return Outcome(check, "failed", f"`{command}` of {package}: {error.cause}")
    count = sum(map(len, tests.values()))
    return Outcome(check, "passed", f"{count} commands of {len(tests)} packages")


def _until_failure(name: str, suite: Iterator[Outcome]) -> Iterator[Outcome]:
    try:
        yield from suite
    except ProgramFailedError as error:
        yield Outcome(name, "failed", error.cause)
