"""Which packages of an index depend on which, judged by name alone."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from rocforge.channel.records import Record

RELEASE_MUTEX = "rocforge-release"
GPU_MUTEX = "rocm-gfx"


def requirements(record: Record) -> list[tuple[str, MatchSpec]]:
    """Parse a record's dependencies into names and specs. The solver reports malformed ones."""
    return [parsed for text in record.get("depends", ()) if (parsed := _parse(text))]


def needed_names(record: Record) -> set[str]:
    return {name for name, _ in requirements(record)}


def required_build(record: Record, package: str) -> str | None:
    """The build string that a record demands of another package, such as a mutex."""
    return next((spec.build for name, spec in requirements(record) if name == package), None)


def dependents(records: Mapping[str, Record], package_names: Iterable[str]) -> set[str]:
    """The files that need any of these packages, directly or through others."""
    users = defaultdict(list)
    for file, record in records.items():
        for name in needed_names(record):
            users[name].append(file)
    found: set[str] = set()
    pending = list(package_names)
    while pending:
        files = users.pop(pending.pop(), [])
        found.update(files)
        pending += [records[file]["name"] for file in files]
    return found


def dependencies_first(records: Mapping[str, Record]) -> list[str]:
    """Sort files so that each follows what it needs, which always has more dependents than it."""
    names = {record["name"] for record in records.values()}
    weight = {name: len(dependents(records, [name])) for name in names}
    return sorted(records, key=lambda file: (-weight[records[file]["name"]], file))


@functools.cache
def _parse(text: str) -> tuple[str, MatchSpec] | None:
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError:
        return None
    return spec.name.normalized, spec
