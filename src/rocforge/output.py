"""Results on stdout: JSON for programs, and tables and findings for people."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

_MOST_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """Something that the audit, the doctor or the verification of a channel found."""

    check: str
    severity: Literal["error", "warning"]
    file: str
    message: str

    def lines(self, files: Sequence[str] = ()) -> list[str]:
        """Describe it, as a finding about all of `files` if they are given."""
        heading = f"{self.severity} [{self.check}] {and_more(files or [self.file], most=1)}"
        return ["", heading, f"  {self.message}"]


def utc_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Plain aligned columns, never wrapped, so that grep and logs see whole rows."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        print_lines(finding.lines())


def print_verdict(findings: Sequence[Finding]) -> None:
    errors = sum(finding.severity == "error" for finding in findings)
    verdict = "Failed" if errors else "Passed"
    print(f"\n{verdict}. Errors: {errors}. Warnings: {len(findings) - errors}.")


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def printable(text: str) -> str:
    """Names come from the files inspected, and must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def and_more(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
