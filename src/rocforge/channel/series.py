"""How the packages of an index relate: which needs which, and which replaces which."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Self

from rattler import MatchSpec, Version
from rattler.exceptions import InvalidMatchSpecError, InvalidVersionError

from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import is_quick, refusal, release_of
from rocforge.channel.index import NIGHTLY, Index
from rocforge.channel.records import Record
from rocforge.progress import Progress
from rocforge.resolve import identity
from rocforge.resolve.identity import DOCTOR_PACKAGE, RELEASE_MUTEX

NIGHTLY_VERSION = re.compile(r"\.dev(\d{8})(?!\d)")


def requirements(record: Record) -> list[tuple[str, MatchSpec]]:
    """Parse a record's dependencies into names and specs. The solver reports malformed ones."""
    return [parsed for text in record.get("depends", ()) if (parsed := _parse(text))]


def name_in(spec: str) -> str:
    """The package that a spec is about. Unlike `requirements`, this parses nothing else."""
    return re.split(r"[^\w.-]", spec, maxsplit=1)[0]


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


def matching(records: Mapping[str, Record], text: str, rocm: RocmVersion | None) -> set[str]:
    """The files that a person means by a file's name, or by NAME[=VERSION[=BUILD]]."""
    name, *more = text.lower().replace("=", " ").split() or [""]
    version, build = [*more, "*", "*"][:2]

    def fits(record: Record) -> bool:
        # As in conda, 2.9 also stands for 2.9.*.
        versions = (version, f"{version}.*")
        return (
            len(more) <= 2
            and fnmatchcase(record["name"].lower(), name)
            and any(fnmatchcase(record["version"].lower(), each) for each in versions)
            and fnmatchcase(record["build"].lower(), build)
        )

    named = PurePath(text.strip()).name
    found = [named] if named in records else [file for file in records if fits(records[file])]
    return {file for file in found if not rocm or release_of(records[file]) in (None, rocm)}


@dataclass(frozen=True)
class Purpose:
    """What a package is for. A later build with the same purpose replaces an earlier one."""

    name: str
    rocm: RocmVersion | None
    supplier: str | None
    build: str
    """The part of the build string that names the GPUs, the Python and the C++ ABI."""
    quick: bool

    @classmethod
    def of(cls, record: Record) -> Self:
        build = identity.purpose_of(record["build"])
        supplier = required_build(record, RELEASE_MUTEX)
        return cls(record["name"], release_of(record), supplier, build, is_quick(record))


def preference(record: Record) -> tuple[Version, int, int]:
    """Among builds of one name, solvers take the one for which this is greatest."""
    try:
        version = Version(record["version"])
    except InvalidVersionError:
        version = Version("0")
    return version, record.get("build_number", 0), record.get("timestamp", 0)


def has_hash(record: Record) -> bool:
    """Whether the build string has a hash of the package's inputs. A metapackage's has none."""
    return identity.has_hash(record["build"])


def nightly_date(record: Record) -> str:
    """YYYYMMDD from a version such as 2.9.0.dev20260131; empty for any other version."""
    match = NIGHTLY_VERSION.search(record["version"])
    return match[1] if match else ""


def series_of(records: Mapping[str, Record]) -> list[list[str]]:
    """The file names of each series, newest first.

    A series is the builds with one purpose and one version. All nightly versions count as one.
    """
    series = defaultdict(list)
    for name in sorted(records, key=lambda name: (_age(records[name]), name), reverse=True):
        record = records[name]
        series[Purpose.of(record), "" if nightly_date(record) else record["version"]].append(name)
    return list(series.values())


def _age(record: Record) -> tuple[str, int, int]:
    return nightly_date(record), record.get("build_number", 0), record.get("timestamp", 0)


def require_outranking(index: Index, new: Mapping[str, Record], progress: Progress) -> None:
    """Refuse a rebuild that would not reach its predecessor's users, or a misranked quick build.

    Between builds of one version, only the build number decides what `update --all` installs.
    Nightly versions may tie under the nightly label, since two builds of a branch on one day have
    one version and one number. So may the doctor, whose code changes between rocforge's releases.
    A new environment then gets the later build.
    """
    # Withdrawn builds count too, because people still have them installed.
    earlier, on_offer = _ranked(index.stored), _ranked({**index.records, **new})
    first_seen = _ranked({name: record for name, record in new.items() if name not in index.stored})
    outranked, displacing = [], []
    for (purpose, version), (*others, (number, name)) in first_seen.items():
        # A release build replaces quick builds as well as release builds.
        keys = {(purpose, version), (replace(purpose, quick=True), version)}
        rivals = [*others, *(earlier[key][-1] for key in keys & earlier.keys())]
        old_number, old = max(rivals, default=(-1, ""))
        if number == old_number and _may_tie(index, new[name]):
            progress.note(f"    {name} ties with {old}, so `update --all` may not take it")
        elif number <= old_number:
            outranked.append(f"{name} would not outrank {old}.")
        releases = on_offer.get((replace(purpose, quick=False), version))
        if purpose.quick and releases and number >= releases[-1][0]:
            displacing.append(f"{name} is a quick build, but would displace {releases[-1][1]}.")
    if outranked:
        raise refusal(
            outranked,
            "People who have the published build would never get the new one. Raise `revision` "
            "in the catalog or your rules file and build again (for a product alone, a higher "
            "--build-number will do), or leave it out if it is the older of the two.",
        )
    if displacing:
        raise refusal(displacing, "Publish a new release build first, or in the same command.")


def hidden_ties(index: Index, new: Mapping[str, Record]) -> set[str]:
    """The new files that tie with another below a higher new build, whose yank would expose them.

    A folder holds such a file if a rebuild was first tried without a higher number.
    """
    hidden = set()
    for builds in _ranked({**index.stored, **new}).values():
        highest, winner = builds[-1]
        counts = Counter(number for number, _ in builds)
        if winner not in index.stored:
            hidden |= {name for number, name in builds if number < highest and counts[number] > 1}
    return {name for name in hidden - index.stored.keys() if not _may_tie(index, new[name])}


def _may_tie(index: Index, record: Record) -> bool:
    is_nightly = index.section.label == NIGHTLY and bool(nightly_date(record))
    return is_nightly or record["name"] == DOCTOR_PACKAGE


def _ranked(records: Mapping[str, Record]) -> dict[tuple[Purpose, str], list[tuple[int, str]]]:
    """For each purpose and version, the build numbers and their files, with the highest last."""
    builds = defaultdict(list)
    for name, record in records.items():
        if has_hash(record):
            key = Purpose.of(record), record["version"]
            builds[key].append((record.get("build_number", 0), name))
    return {key: sorted(numbered) for key, numbered in builds.items()}
