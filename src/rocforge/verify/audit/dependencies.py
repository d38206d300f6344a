"""Every library that a binary needs must be found without the host's help."""

import os
from collections.abc import Iterator
from pathlib import Path

from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import family_of
from rocforge.verify.audit.evidence import Evidence, Fault, Reporter, error, is_rocm, warning
from rocforge.verify.audit.loader import Link

# What the manylinux standard lets a wheel take from any distribution, beyond glibc.
_EVERY_DISTRIBUTION = frozenset(
    "libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1 libGL.so.1 libICE.so.6 "  # noqa: SIM905
    "libSM.so.6 libX11.so.6 libXext.so.6 libXrender.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 "
    "libgthread-2.0.so.0".split()
)


def check(evidence: Evidence) -> Iterator[Fault]:
    audited = evidence.audited
    unchecked: list[Link] = []
    from_system_rocm: set[str] = set()
    for link in evidence.links:
        if link.provider and not link.astray:
            continue
        if link.name in _EVERY_DISTRIBUTION and _may_use_the_host(evidence, link):
            continue
        if link.astray:
            yield _astray(evidence, link, link.astray)
        elif evidence.expects_system_rocm and is_rocm(link.name):
            from_system_rocm.add(link.name)
        elif audited.kind is Kind.LIBRARY:
            unchecked.append(link)
        elif (
            audited.kind is Kind.PACKAGE and audited.declared.dependencies and "/" not in link.name
        ):
            yield from _left_to_dependencies(evidence, link)
        else:
            yield _missing(evidence, link)
    if from_system_rocm:
        yield warning(
            audited.start,
            "The wheel brings no HIP runtime, and expects the machine's ROCm to provide "
            f"{', '.join(sorted(from_system_rocm))}. Without those very versions, importing it "
            'fails with "cannot open shared object file".',
        )
    if unchecked:
        yield warning(
            audited.start,
            f"Needs {', '.join(sorted({link.name for link in unchecked}))}, which it cannot find "
            "from here. Audit the folder or environment that it will be installed in.",
        )


def _may_use_the_host(evidence: Evidence, link: Link) -> bool:
    return evidence.audited.kind is not Kind.SYSTEM and not evidence.is_from_conda(link.user)


def _astray(evidence: Evidence, link: Link, folder: Path) -> Fault:
    # Outside conda it is common to load a library first, or to set LD_LIBRARY_PATH.
    is_strict = evidence.is_from_conda(link.user) or evidence.audited.kind is Kind.SYSTEM
    return (evidence.blame(link.user) if is_strict else warning)(
        link.user.path,
        f"No run path leads to {evidence.audited.name(folder / link.name)}: {link}. "
        f"{_symptom(link)} Add {_run_path_to(folder, link)} to the run path.",
        "out of reach",
        link.name,
    )


def _left_to_dependencies(evidence: Evidence, link: Link) -> Iterator[Fault]:
    """A package's dependencies are not here, but a run path must lead to where they could be."""
    lib = evidence.audited.root / "lib"
    if lib not in link.searched and all(map(os.path.exists, link.searched)):
        yield error(
            link.user.path,
            f"No run path leads to lib/, where a dependency would put {link.name}: {link}. "
            f"{_symptom(link)} Add {_run_path_to(lib, link)} to the run path.",
            "out of reach",
            link.name,
        )


def _missing(evidence: Evidence, link: Link) -> Fault:
    audited, libraries = evidence.audited, evidence.contents.libraries
    family = family_of(link.name)
    others = sorted(name for name in libraries if family and family_of(name) == family)
    if link.name in libraries:
        fact = f"is damaged, made for another CPU, or a link to nothing in the {audited.kind}"
    elif others:
        fact = f"is not in the {audited.kind}, which has only {', '.join(others[:4])}"
    else:
        fact = f"is not in the {audited.kind}"
    if f"lib/{link.name}" in audited.declared.owned:
        report: Reporter = error
        remedy = "Install the package that owns it again."
    else:
        is_excused = not others and _may_be_imported_first(evidence, link)
        report = warning if is_excused else evidence.blame(link.user)
        remedy = "Ship it, or depend on the package that has it."
    message = f"{link.name} {fact}: {link}. {_symptom(link)} {remedy}"
    return report(link.user.path, message, "missing", link.name)


def _may_be_imported_first(evidence: Evidence, link: Link) -> bool:
    """Wheels often count on an earlier import to load another wheel's libraries."""
    audited = evidence.audited
    if audited.kind is Kind.WHEEL:
        # One that brings its own HIP is meant to stand alone.
        return bool(audited.declared.dependencies) and not evidence.libraries("amdhip64")
    return audited.kind is Kind.ENVIRONMENT and not evidence.is_from_conda(link.user)


def _symptom(link: Link) -> str:
    return (
        f'Loading fails with "{link.name}: cannot open shared object file", '
        "or takes whichever copy the host has."
    )


def _run_path_to(folder: Path, link: Link) -> str:
    return f"$ORIGIN/{os.path.relpath(folder, link.user.path.parent)}".removesuffix("/.")
