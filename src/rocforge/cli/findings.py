"""Findings, as `audit` and `doctor` show them."""

from collections.abc import Sequence

from rocforge.verify.report import Finding


def print_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        print(f"\n{finding.severity} [{finding.check}] {printable(finding.file)}")
        print(f"  {printable(finding.message)}")
    errors = sum(finding.severity == "error" for finding in findings)
    verdict = "Failed" if errors else "Passed"
    print(f"\n{verdict}. Errors: {errors}. Warnings: {len(findings) - errors}.")


def printable(text: str) -> str:
    """Names come from the files inspected, and must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
