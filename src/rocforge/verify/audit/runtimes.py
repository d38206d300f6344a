"""A process can hold only one copy of each part of the ROCm runtime."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rocforge.elf.linkage import highest_version
from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.evidence import RUNTIMES, Evidence, Fault, error, warning


@dataclass(frozen=True)
class Runtime:
    """A library of the ROCm runtime that the audit met."""

    path: Path
    family: str
    hip_version: tuple[int, ...]
    """For HIP, its newest symbol version: that of its own release, or of the one before."""


def find_runtimes(evidence: Evidence) -> Iterator[Runtime]:
    for family in (*RUNTIMES, "hsakmt"):
        for binary in evidence.libraries(family):
            version = highest_version(binary.elf.version_definitions, "hip")
            yield Runtime(binary.path, family, version or ())


def check(evidence: Evidence) -> Iterator[Fault]:
    for family, title in RUNTIMES.items():
        # Wheels turn links into copies, and the loader takes one soname only once.
        distinct: dict[object, Binary] = {}
        for binary in evidence.libraries(family):
            distinct.setdefault((binary.path.parent, binary.elf.soname or binary.path), binary)
        if len(distinct) < 2:
            continue
        paths = sorted(binary.path for binary in distinct.values())
        # A system may keep several releases side by side, for different programs.
        yield (warning if evidence.audited.kind is Kind.SYSTEM else error)(
            paths[-1],
            f"There are {len(paths)} {title}: {', '.join(map(evidence.audited.name, paths))}. "
            "A process that loads more than one crashes or sees no GPU, and otherwise the order "
            "of imports decides which it gets. Keep one, and link everything against it.",
        )
