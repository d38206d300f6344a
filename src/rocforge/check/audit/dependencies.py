"""Every library that a binary needs must be found without the host's help."""

import os
from collections.abc import Iterator
from pathlib import Path

from rocforge.check.audit.contents import family_of
from rocforge.check.audit.evidence import Evidence, Fault, error, warning
from rocforge.check.audit.loader import Link
from rocforge.check.audit.subject import Kind

# What the manylinux standard lets a wheel take from any distribution, beyond glibc.
_EVERY_DISTRIBUTION = frozenset(
    "libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1 libGL.so.1 libICE.so.6 "  # noqa: SIM905
    "libSM.so.6 libX11.so.6 libXext.so.6 libXrender.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 "
    "libgthread-2.0.so.0".split()
)


def check(evidence: Evidence) -> Iterator[Fault]:
    unchecked: list[Link] = []
    for link in evidence.links:
        if link.provider and not link.astray:
            continue
        if link.name in _EVERY_DISTRIBUTION and _may_use_the_host(evidence, link):
            continue
        if link.astray:
            yield _astray(evidence, link, link.astray)
        elif evidence.subject.kind is Kind.LIBRARY:
            unchecked.append(link)
        elif fault := _missing(evidence, link):
            yield fault
    if unchecked:
        yield warning(
            evidence.subject.start,
            f"Needs {', '.join(sorted({link.name for link in unchecked}))}, which it cannot find "
            "from here. Audit the folder or environment that it will be installed in.",
        )


def _may_use_the_host(evidence: Evidence, link: Link) -> bool:
    return evidence.subject.kind is not Kind.SYSTEM and not evidence.is_from_conda(link.user)


def _astray(evidence: Evidence, link: Link, folder: Path) -> Fault:
    # Outside conda it is common to load a library first, or to set LD_LIBRARY_PATH.
    is_strict = evidence.is_from_conda(link.user) or evidence.subject.kind is Kind.SYSTEM
    return (evidence.blame(link.user) if is_strict else warning)(
        link.user.path,
        f"No run path leads to {evidence.subject.name(folder / link.name)}: {link}. "
        f"{_symptom(link)} Add {_run_path_to(folder, link)} to the run path.",
    )


def _missing(evidence: Evidence, link: Link) -> Fault | None:
    subject = evidence.subject
    if subject.kind is Kind.PACKAGE and subject.declared.dependencies and "/" not in link.name:
        lib = subject.root / "lib"
        if any(Path(os.path.normpath(folder)) == lib for folder in link.searched):
            return None
        if not all(map(os.path.exists, link.searched)):
            return None
        return error(
            link.user.path,
            f"No run path leads to lib/, where a dependency would put {link.name}: {link}. "
            f"{_symptom(link)} Add {_run_path_to(lib, link)} to the run path.",
        )
    others = sorted(
        name
        for name in evidence.contents.libraries
        if name != link.name and family_of(name) == family_of(link.name) != ""
    )
    # A wheel's requirements, and what else pip installed, are often loaded before it by import.
    if subject.kind is Kind.ENVIRONMENT:
        may_be_loaded = not evidence.is_from_conda(link.user) and not others
    else:
        may_be_loaded = bool(subject.declared.dependencies) and subject.kind is Kind.WHEEL
    report = warning if may_be_loaded else evidence.blame(link.user)
    was_deleted = f"lib/{link.name}" in subject.declared.owned
    return (error if was_deleted else report)(
        link.user.path,
        f"{link.name} is not in the {subject.kind}"
        + (f", which has only {', '.join(others[:4])}" if others else "")
        + f": {link}. {_symptom(link)} Ship it, or depend on the package that has it.",
    )


def _symptom(link: Link) -> str:
    return (
        f'Loading fails with "{link.name}: cannot open shared object file", '
        "or takes whichever copy the host has."
    )


def _run_path_to(folder: Path, link: Link) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, link.user.path.parent)}".removesuffix("/.")
