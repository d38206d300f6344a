"""Findings in groups, so that a mistake which touches sixty files is told once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rocforge.verify.audit.evidence import Fault
from rocforge.verify.report import Finding


@dataclass(frozen=True)
class Cause:
    findings: tuple[Finding, ...]
    """They share a check and a severity. The first one speaks for the others."""
    other_items: tuple[str, ...] = ()
    """The run paths or libraries that the others name and the first does not."""


def group_by_cause(faults: Iterable[tuple[str, Fault]], order: Sequence[str]) -> tuple[Cause, ...]:
    """Group the faults of named checks: errors first, then in the `order` of the checks."""
    groups: dict[tuple[str, str, str], dict[Finding, str]] = {}
    for check, fault in faults:
        finding = Finding(check, fault.severity, str(fault.path), fault.message)
        key = (fault.severity, check, fault.cause or fault.message)
        groups.setdefault(key, {})[finding] = fault.item
    ordered = sorted(groups, key=lambda key: (key[0], order.index(key[1])))
    return tuple(
        Cause(tuple(groups[key]), tuple(dict.fromkeys(groups[key].values()))[1:]) for key in ordered
    )
