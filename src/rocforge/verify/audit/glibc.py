"""glibc comes from the host, so the installer must be told the oldest one that will do."""

from collections.abc import Iterator

from rocforge.elf.linkage import highest_version
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.evidence import Evidence, Fault
from rocforge.verify.audit.loader import is_glibc
from rocforge.verify.audit.metadata import Version
from rocforge.verify.audit.subject import Kind

# conda itself needs this much, so its packages may leave it unsaid.
_CONDA_BASELINE = (2, 17)
# Requirements with a name in place of a number, and the release that brought each.
_NAMED = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


def needed_by(binary: Binary) -> Version | None:
    needs = binary.elf.version_needs
    names = [_NAMED.get(name, name) for file in needs if is_glibc(file) for name in needs[file]]
    return highest_version(names, "GLIBC")


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def check(evidence: Evidence) -> Iterator[Fault]:
    subject = evidence.subject
    declared = subject.declared.glibc
    floor = max(declared or (), _CONDA_BASELINE) if subject.is_conda else declared
    if floor is None:
        return
    for binary in evidence.contents.binaries:
        need = needed_by(binary)
        if not need or need[:2] <= floor or not _was_declared_for(evidence, binary):
            continue
        if subject.is_conda:
            remedy = f"Add `__glibc >={dotted(need)}` to its package's run requirements"
        else:
            remedy = f"Tag the wheel manylinux_{need[0]}_{need[1]}"
        yield evidence.blame(binary)(
            binary.path,
            f"Needs glibc {dotted(need)}, but the {subject.kind} asks for "
            f"{dotted(declared) if declared else 'no particular one'}. On an older system it "
            f'installs, then fails with "version `GLIBC_{dotted(need)}\' not found". '
            f"{remedy}, or build on an older system.",
        )


def _was_declared_for(evidence: Evidence, binary: Binary) -> bool:
    subject = evidence.subject
    owned = subject.inside(binary.path) in subject.declared.owned
    return owned or subject.kind is not Kind.ENVIRONMENT
