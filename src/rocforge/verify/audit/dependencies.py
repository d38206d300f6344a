"""Every library that a binary needs must be found without the host's help."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rocforge.verify.audit.contents import family_of
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.loader import Link
from rocforge.verify.audit.subject import Kind

# What the manylinux standard lets a wheel take from any distribution, beyond glibc.
_EVERY_DISTRIBUTION = frozenset(
    "libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1 libGL.so.1 libICE.so.6 "  # noqa: SIM905
    "libSM.so.6 libX11.so.6 libXext.so.6 libXrender.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 "
    "libgthread-2.0.so.0".split()
)


def check(evidence: Evidence) -> Iterator[Fault]:
    subject = evidence.subject
    unchecked: list[Link] = []
    for link in evidence.links:
        if link.provider and not link.astray:
            continue
        if link.name in _EVERY_DISTRIBUTION and _may_use_the_host(evidence, link):
            continue
        if link.astray:
            yield _astray(evidence, link, link.astray)
        elif subject.kind is Kind.LIBRARY:
            unchecked.append(link)
        elif (
            subject.kind is Kind.PACKAGE and subject.declared.dependencies and "/" not in link.name
        ):
            yield from _left_to_dependencies(evidence, link)
        else:
            yield _missing(evidence, link)
    if unchecked:
        yield warning(
            subject.start,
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


def _left_to_dependencies(evidence: Evidence, link: Link) -> Iterator[Fault]:
    """They are not here to look at, but a run path must lead to where they could be."""
    lib = evidence.subject.root / "lib"
    if lib not in link.searched and all(map(os.path.exists, link.searched)):
        yield error(
            link.user.path,
            f"No run path leads to lib/, where a dependency would put {link.name}: {link}. "
            f"{_symptom(link)} Add {_run_path_to(lib, link)} to the run path.",
        )


def _missing(evidence: Evidence, link: Link) -> Fault:
    subject, libraries = evidence.subject, evidence.contents.libraries
    family = family_of(link.name)
    others = sorted(name for name in libraries if family and family_of(name) == family)
    if link.name in libraries:
        fact = f"is damaged, made for another CPU, or a link to nothing in the {subject.kind}"
    elif others:
        fact = f"is not in the {subject.kind}, which has only {', '.join(others[:4])}"
    else:
        fact = f"is not in the {subject.kind}"
    if f"lib/{link.name}" in subject.declared.owned:
        report: Callable[[Path, str], Fault] = error
        remedy = "Install the package that owns it again."
    else:
        is_excused = not others and _may_be_imported_first(evidence, link)
        report = warning if is_excused else evidence.blame(link.user)
        remedy = "Ship it, or depend on the package that has it."
    return report(link.user.path, f"{link.name} {fact}: {link}. {_symptom(link)} {remedy}")


def _may_be_imported_first(evidence: Evidence, link: Link) -> bool:
    """Wheels often count on an earlier import to load another wheel's libraries."""
    subject = evidence.subject
    if subject.kind is Kind.WHEEL:
        # One that brings its own HIP is meant to stand alone.
        return bool(subject.declared.dependencies) and not evidence.libraries("amdhip64")
    return subject.kind is Kind.ENVIRONMENT and not evidence.is_from_conda(link.user)


def _symptom(link: Link) -> str:
    return (
        f'Loading fails with "{link.name}: cannot open shared object file", '
        "or takes whichever copy the host has."
    )


def _run_path_to(folder: Path, link: Link) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, link.user.path.parent)}".removesuffix("/.")
