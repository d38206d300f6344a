"""glibc comes from the host, so the installer must be told the oldest one that will do."""

from collections.abc import Iterator

from rocforge.elf.glibc import OLDEST_GLIBC, dotted, is_glibc, release_of
from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.evidence import Evidence, Fault
from rocforge.verify.audit.metadata import Version


def needed_by(binary: Binary) -> Version | None:
    needs = binary.elf.version_needs
    names = (name for soname in needs if is_glibc(soname) for name in needs[soname])
    return max(map(release_of, names), default=None) or None


def check(evidence: Evidence) -> Iterator[Fault]:
    audited = evidence.audited
    declared = audited.declared.glibc
    minimum = max(declared or (), OLDEST_GLIBC) if audited.is_conda else declared
    if minimum is None:
        return
    for binary in evidence.contents.binaries:
        need = needed_by(binary)
        if not need or need[:2] <= minimum or not _was_declared_for(evidence, binary):
            continue
        if audited.is_conda:
            remedy = f"Add `__glibc >={dotted(need)}` to its package's run requirements"
        else:
            remedy = f"Tag the wheel manylinux_{need[0]}_{need[1]}"
        yield evidence.blame(binary)(
            binary.path,
            f"Needs glibc {dotted(need)}, but the {audited.kind} asks for "
            f"{dotted(declared) if declared else 'no particular one'}. On an older system it "
            f'installs, then fails with "version `GLIBC_{dotted(need)}\' not found". '
            f"{remedy}, or build on an older system.",
            "undeclared",
            f"glibc {dotted(need)}",
        )


def _was_declared_for(evidence: Evidence, binary: Binary) -> bool:
    audited = evidence.audited
    owned = audited.inside(binary.path) in audited.declared.owned
    return owned or audited.kind is not Kind.ENVIRONMENT
