"""A process can hold only one copy of each part of the ROCm runtime."""

from collections.abc import Iterator

from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.evidence import RUNTIMES, Evidence, Fault, error, warning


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
