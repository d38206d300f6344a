"""Working out which packages meet each package's dependencies, so that a lock can record it."""

import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

import msgspec

from rocforge.catalog.debian_lock import Deb
from rocforge.roots.apt_index import Candidate

_RELATION = re.compile(r"([^\s:(]+)(?::\w+)?\s*(?:\(\s*([<>=]+)\s*([^)\s]+)\s*\))?")


class UnmetDependencyError(Exception):
    """A package needs a version of another that is not on offer."""


def with_dependencies(
    names: Iterable[str], candidates: Sequence[Candidate], locked: Mapping[str, Deb]
) -> tuple[list[str], dict[str, Deb]]:
    """Return the real packages that `names` stand for, and the candidates that those need.

    Each has its `depends` filled in. A package in `locked` takes the place of the candidate of
    that name, and is not returned.
    """
    by_name = {candidate.deb.name: candidate for candidate in candidates}
    offers = _offers(candidates, locked)
    found: dict[str, Deb] = {}
    real_names = [_satisfier(name, offers, "the root") for name in names]
    pending = list(real_names)
    while pending:
        if (name := pending.pop()) not in found and name not in locked:
            groups = filter(str.strip, by_name[name].depends.split(","))
            depends = {_satisfier(group, offers, name) for group in groups} - {name}
            found[name] = msgspec.structs.replace(by_name[name].deb, depends=tuple(sorted(depends)))
            pending += depends
    return real_names, found


def _offers(
    candidates: Sequence[Candidate], locked: Mapping[str, Deb]
) -> dict[str, list[tuple[str, str]]]:
    """Map each real or virtual name to the (package, version) pairs that answer to it."""
    debs = {candidate.deb.name: candidate.deb for candidate in candidates} | dict(locked)
    offers = {name: [(name, deb.version)] for name, deb in debs.items()}
    for candidate in candidates:
        for name, _, version in _relations(candidate.provides, ","):
            offers.setdefault(name, []).append((candidate.deb.name, version))
    return offers


def _satisfier(group: str, offers: Mapping[str, list[tuple[str, str]]], needed_by: str) -> str:
    """Return the package that meets the first alternative that can be met."""
    for name, operator, wanted in _relations(group, "|"):
        for package, version in offers.get(name, ()):
            if not operator or (version and _compare(version, operator, wanted)):
                return package
    raise UnmetDependencyError(f"{needed_by} needs {group.strip()}")


def _relations(text: str, separator: str) -> Iterator[tuple[str, str, str]]:
    for part in text.split(separator):
        if match := _RELATION.search(part):
            yield match[1], match[2] or "", match[3] or ""


@cache
def _compare(version: str, operator: str, other: str) -> bool:
    if version == other:
        return "=" in operator
    command = ["dpkg", "--compare-versions", version, operator, other]
    return subprocess.run(command, check=False).returncode == 0
