"""Audit something and then run it. Builds, exports and `rocforge smoke` all come through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import CheckFailedError
from rocforge.progress import Progress
from rocforge.verify.audit import Audit, audit
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import require_passed, run_suite


@dataclass(frozen=True)
class Verification:
    audit: Audit
    outcomes: tuple[Outcome, ...]

    def require_passed(self, subject: str, next_step: str) -> None:
        """Raise CheckFailedError for the first failure. `subject` begins its sentence."""
        for finding in self.audit.findings:
            if finding.severity == "error":
                cause = f"{subject} failed the audit: {finding.file}: {finding.message}"
                raise CheckFailedError(cause, next_step)
        require_passed(self.outcomes, next_step)


def verify(
    path: Path,
    targets: Sequence[GpuTarget],
    smoke_test: Callable[[Sequence[GpuTarget]], Iterator[Outcome]],
    scratch: Path,
    progress: Progress,
) -> Verification:
    """Audit `path` for `targets`, and then run `smoke_test` for them.

    Without `targets`, the smoke test gets the GPUs that the audit found to be served. It runs even
    after a failed audit, because it shows what the fault would do to a user.
    """
    result = audit([path], targets, scratch, thorough=True)
    for cause in result.causes:
        first, *others = cause.findings
        more = f" ({len(others)} more like it)" if others else ""
        progress.note(f"    audit {first.severity}: {first.file}: {first.message}{more}")
    if result.passed:
        served = ", ".join(map(str, result.targets))
        detail = f"every layer serves {served}" if served else "there is no GPU code"
        progress.note(f"    passed   audit: {detail}")
    outcomes = run_suite("smoke test", smoke_test(targets or result.targets), progress)
    return Verification(result, tuple(outcomes))
