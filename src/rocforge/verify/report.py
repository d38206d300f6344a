"""The report that lies beside a package and says how it was tested. See docs/packages.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from rocforge.catalog.model import Profile
from rocforge.errors import InputError
from rocforge.files import write_atomically
from rocforge.output import Finding, utc_time

FORMAT = 2
"""Format 1 had no `ran_on`, no `target` and no status "not run"."""
SUFFIX = ".report.json"

RanOn = Literal["dry-run", "emulator", "gpu"]
"""The dry-run GPU launches kernels without executing them. The other two compute numbers."""

# Times of this one form sort as text.
_Time = Annotated[str, msgspec.Meta(pattern=r"\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\Z")]
_LARGEST = 16 << 20
_REBUILD = "Delete it and build the package again."
# The only checks of format 1 that executed kernels, which they could do only on a real GPU.
_FORMAT_1_GPU_CHECKS = ("GEMM on a GPU", "matmul, convolution and eig on a GPU")


@dataclass(frozen=True)
class Outcome:
    """The result of one check of the smoke test.

    A check is "skipped" when it does not apply here, and "not run" when the dry-run GPU could
    not start. In both cases `detail` gives the reason, and neither counts as a pass.
    """

    check: str
    status: Literal["passed", "failed", "skipped", "not run"]
    detail: str
    ran_on: RanOn | None = None
    """The kind of GPU that the check was for, or None if it needs no GPU."""
    target: str | None = None
    """That GPU's target, such as gfx1100."""

    @property
    def title(self) -> str:
        return f"{self.check} ({self.ran_on} {self.target})" if self.target else self.check

    @property
    def real_gpu(self) -> str | None:
        """The processor, such as gfx90a, if the check ran on a real GPU."""
        return self.target.partition(":")[0] if self.ran_on == "gpu" and self.target else None


@dataclass(frozen=True)
class Verdict:
    """What the checks on one kind of real GPU came to."""

    passed: bool
    checks: int
    recorded: str | None
    """When `rocforge smoke --record` ran, in UTC. None if the build itself had the GPU."""


@dataclass(frozen=True)
class MadeBy:
    """The `rocforge build` that wrote a report. None of this is part of the package's name."""

    rocforge: str
    commit: str | None
    """The last commit of its checkout. None for an installed rocforge."""
    builder: str
    targets: tuple[str, ...]
    """All the GPUs of the request."""


@dataclass(frozen=True)
class Report:
    file: str
    sha256: str
    rocm: str | None
    """The release, X.Y; None for a package that serves every release."""
    profile: str
    targets: tuple[str, ...]
    """The GPUs that every layer serves; empty for a package that serves every GPU."""
    findings: tuple[Finding, ...]
    outcomes: tuple[Outcome, ...]
    recorded: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By processor, the time at which a real GPU's outcomes were added."""
    made_by: MadeBy | None = None
    stand_in: str = ""
    """What the ROCm under it really was, if that only imitated a release."""

    @property
    def audit_passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def smoke_passed(self) -> bool:
        statuses = {outcome.status for outcome in self.outcomes}
        return "passed" in statuses and "failed" not in statuses

    @property
    def gpu_checks_not_run(self) -> bool:
        """Whether the dry-run GPU did not start for some target, and no real GPU made up for it."""
        missed = {str(o.target).partition(":")[0] for o in self.outcomes if o.status == "not run"}
        return bool(missed - {gpu for gpu, verdict in self.verdicts.items() if verdict.passed})

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """The verdicts of real GPUs, by processor. An emulator gives none."""
        statuses: dict[str, list[str]] = {}
        for outcome in self.outcomes:
            if outcome.real_gpu and outcome.status in ("passed", "failed"):
                statuses.setdefault(outcome.real_gpu, []).append(outcome.status)
        return {
            gpu: Verdict("failed" not in own, len(own), self.recorded.get(gpu))
            for gpu, own in sorted(statuses.items())
        }

    def with_verdicts(self, outcomes: Sequence[Outcome], now: datetime) -> Self:
        """Put the outcomes on real GPUs in the place of the earlier ones on the same processors."""
        time = utc_time(now)
        return self._replacing(outcomes, {o.real_gpu: time for o in outcomes if o.real_gpu})

    def merged_with(self, other: "Report") -> Self:
        """Take the verdicts that another report of the same package recorded later than this."""
        if other.sha256 != self.sha256:
            return self
        newer = {gpu: t for gpu, t in other.recorded.items() if t > self.recorded.get(gpu, "")}
        return self._replacing(other.outcomes, newer)

    def _replacing(self, outcomes: Sequence[Outcome], times: Mapping[str, str]) -> Self:
        kept = [outcome for outcome in self.outcomes if outcome.real_gpu not in times]
        added = [outcome for outcome in outcomes if outcome.real_gpu in times]
        return replace(self, outcomes=(*kept, *added), recorded={**self.recorded, **times})

    def to_json(self) -> str:
        audit = _StoredAudit(self.audit_passed, self.targets, self.findings)
        smoke = _StoredSmoke(self.smoke_passed, self.outcomes, dict(self.recorded))
        stored = _StoredReport(
            FORMAT,
            self.file,
            self.sha256,
            self.rocm,
            Profile(self.profile),
            audit,
            smoke,
            self.made_by,
            self.stand_in,
        )
        return msgspec.json.format(msgspec.json.encode(stored)).decode() + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str) -> Self:
        """Read a report of any format so far. `origin` names it in errors."""
        try:
            text = text.decode("utf-8-sig") if isinstance(text, bytes) else text
            if msgspec.json.decode(text, type=_Stored).format > FORMAT:
                raise InputError(f"{origin} is from a newer rocforge.", "Upgrade rocforge.")
            stored = msgspec.json.decode(text, type=_StoredReport)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{origin} is not a rocforge report: {error}.", _REBUILD) from error
        outcomes = stored.smoke.outcomes
        report = cls(
            file=stored.file,
            sha256=stored.sha256,
            rocm=stored.rocm,
            profile=stored.profile,
            targets=stored.audit.targets,
            findings=stored.audit.findings,
            outcomes=tuple(map(_from_format_1, outcomes)) if stored.format == 1 else outcomes,
            recorded=stored.smoke.recorded,
            made_by=stored.made_by,
            stand_in=stored.stand_in,
        )
        for part, stated, actual in (
            ("audit", stored.audit.passed, report.audit_passed),
            ("smoke test", stored.smoke.passed, report.smoke_passed),
        ):
            if stated != actual:
                verdict = "passed" if stated else "failed"
                cause = f"{origin} says that the {part} {verdict}, but its results say otherwise."
                raise InputError(cause, _REBUILD)
        return report


class _StoredAudit(msgspec.Struct):
    passed: bool
    targets: tuple[str, ...]
    findings: tuple[Finding, ...]


class _StoredSmoke(msgspec.Struct, omit_defaults=True):
    passed: bool
    outcomes: tuple[Outcome, ...]
    recorded: dict[str, _Time] = {}


class _Stored(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _StoredReport(_Stored):
    file: str
    sha256: str
    rocm: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\.[0-9]+\Z")] | None
    profile: Profile
    audit: _StoredAudit
    smoke: _StoredSmoke
    made_by: MadeBy | None = None
    stand_in: str = ""


def _from_format_1(outcome: Outcome) -> Outcome:
    on_a_gpu = outcome.check.startswith(_FORMAT_1_GPU_CHECKS)
    return replace(outcome, ran_on="gpu") if on_a_gpu else outcome


def report_path(package: Path) -> Path:
    return package.with_name(package.name + SUFFIX)


def read_report(package: Path) -> Report | None:
    path = report_path(package)
    if not path.is_file():
        return None
    if path.stat().st_size > _LARGEST:
        raise InputError(f"{path} is over {_LARGEST >> 20} MiB, the limit for a report.", _REBUILD)
    return Report.from_json(path.read_bytes(), str(path))


def write_report(package: Path, report: Report) -> None:
    write_atomically(report_path(package), report.to_json())
