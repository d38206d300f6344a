"""The report that lies beside a package and says how it was proven. See docs/packages.md."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from rocforge.errors import InputError
from rocforge.files import write_atomically

FORMAT = 1
SUFFIX = ".report.json"


@dataclass(frozen=True)
class Finding:
    """Something that the audit found."""

    check: str
    severity: Literal["error", "warning"]
    file: str
    message: str


@dataclass(frozen=True)
class Outcome:
    """One check of the smoke test."""

    check: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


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

    @property
    def audit_passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def smoke_passed(self) -> bool:
        statuses = {outcome.status for outcome in self.outcomes}
        return "passed" in statuses and "failed" not in statuses

    def to_json(self) -> str:
        document = {
            "format": FORMAT,
            "file": self.file,
            "sha256": self.sha256,
            "rocm": self.rocm,
            "profile": self.profile,
            "audit": {
                "passed": self.audit_passed,
                "targets": self.targets,
                "findings": [asdict(finding) for finding in self.findings],
            },
            "smoke": {
                "passed": self.smoke_passed,
                "outcomes": [asdict(outcome) for outcome in self.outcomes],
            },
        }
        return json.dumps(document, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str) -> Self:
        try:
            document: dict[str, Any] = json.loads(text)
            if document["format"] > FORMAT:
                raise InputError(f"{origin} is from a newer rocforge.", "Upgrade rocforge.")
            return cls(
                file=document["file"],
                sha256=document["sha256"],
                rocm=document["rocm"],
                profile=document["profile"],
                targets=tuple(document["audit"]["targets"]),
                findings=tuple(Finding(**item) for item in document["audit"]["findings"]),
                outcomes=tuple(Outcome(**item) for item in document["smoke"]["outcomes"]),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{origin} is not a rocforge report ({error!r}).",
                "Delete it and build the package again.",
            ) from error


def report_path(package: Path) -> Path:
    return package.with_name(package.name + SUFFIX)


def read_report(package: Path) -> Report | None:
    path = report_path(package)
    return Report.from_json(path.read_bytes(), str(path)) if path.is_file() else None


def write_report(package: Path, report: Report) -> None:
    write_atomically(report_path(package), report.to_json())
