"""Deciding whether the checks that need a GPU can run."""

from collections.abc import Sequence

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import InputError
from rocforge.verify.report import Outcome


def choose_gpu(check: str, seen: Sequence[str], targets: Sequence[GpuTarget]) -> int | Outcome:
    """The number of the first GPU that HIP sees and the package serves, or why there is none."""
    for number, name in enumerate(seen):
        try:
            gpu = GpuTarget.parse(name)
        except InputError:
            continue
        if any(target.may_run_on(gpu) for target in targets):
            return number
    reason = f"built for other GPUs than {', '.join(seen)}" if seen else "HIP sees no GPU here"
    return Outcome(check, "skipped", reason)
