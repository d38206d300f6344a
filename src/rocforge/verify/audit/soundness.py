"""Binaries must be whole: patchelf, strip and interrupted copies all leave broken ones."""

from collections.abc import Iterator
from pathlib import Path

from rocforge.elf.soundness import elf_problems
from rocforge.verify.audit.evidence import Evidence, Fault, error

_MOST_SHOWN = 3


def check(evidence: Evidence) -> Iterator[Fault]:
    for path, reason in evidence.contents.damaged.items():
        yield _broken(path, [reason])
    for binary in evidence.contents.binaries:
        if problems := elf_problems(binary.path):
            yield _broken(binary.path, problems)


def _broken(path: Path, problems: list[str]) -> Fault:
    shown = "; ".join(problem.rstrip(".") for problem in problems[:_MOST_SHOWN])
    return error(
        path,
        f"{shown[:1].upper()}{shown[1:]}. Loading it fails or crashes. Install it again; if you "
        "built it, look at what patchelf or strip did to it.",
    )
