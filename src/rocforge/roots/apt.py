"""Asking a distribution's archive for versions and sources, without making a root."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rocforge.catalog.debian_lock import SourceFile, load_source_lock
from rocforge.errors import InputError, MachineError
from rocforge.progress import Progress
from rocforge.roots.apt_index import open_index, parse_records
from rocforge.roots.mirrors import Mirrors, archive_of
from rocforge.roots.selection import lock_of
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system import download
from rocforge.system.process import Log

_GIVE_SOURCE = "Give the source yourself, with --source."


def available_versions(spec: RootSpec, names: Iterable[str], settings: Settings) -> dict[str, str]:
    """Return the versions that a root made now would get. Names that it cannot get are left out.

    The package lists are read only for names that the suite's lock says nothing about.
    """
    unknown, versions = list(names), {}
    if lock := lock_of(spec):
        versions = {name: lock.packages[name].version for name in unknown if name in lock.packages}
        unknown = [name for name in unknown if name not in versions and name not in lock.absent]
    if unknown:
        log = Log.start(f"apt-{spec.suite}", settings)
        with open_index(spec, log, settings, Progress()) as index:
            versions |= index.versions(unknown)
    return versions


def fetch_source(
    suite: str,
    package: str,
    filename_glob: str,
    sha256: str,
    settings: Settings,
    progress: Progress,
) -> Path:
    """Return one file of a Debian source package, from the mirror or else from a snapshot."""
    if file := download.cached(sha256, settings):
        return file
    log = Log.start(f"source-{package}", settings)
    source = load_source_lock().files.get(sha256) or find_source(
        suite, package, filename_glob, sha256, log, settings, progress
    )
    for url in Mirrors("debian", settings, log, progress).urls_of(source.path, source.snapshot):
        try:
            return download.fetch(url, sha256, settings, progress)
        except (InputError, MachineError):
            if _exists(url):
                raise
    raise MachineError(
        f"Debian's archive no longer has {source.path}.",
        f"Set ROCFORGE_DEBIAN_SNAPSHOT to an archive that keeps old files. {_GIVE_SOURCE}",
    )


def find_source(
    suite: str,
    package: str,
    filename_glob: str,
    sha256: str,
    log: Log,
    settings: Settings,
    progress: Progress,
) -> SourceFile:
    """Look a source file up in today's lists."""
    with open_index(RootSpec("debian", suite, ()), log, settings, progress, "deb-src") as index:
        records = index.run("apt-cache", "showsrc", "--only-source", package)
        snapshots = index.snapshots()
    files = dict(_source_files(records, snapshots))
    if sha256 in files:
        return files[sha256]
    names = [file.path.rpartition("/")[2] for file in files.values()]
    if not names:
        cause = f"Debian {suite} has no source of {package}."
    elif similar := [name for name in names if fnmatchcase(name, filename_glob)]:
        cause = f"Debian {suite}'s {', '.join(similar)} does not have the SHA-256 {sha256}."
    else:
        cause = f"Debian {suite}'s {package} has no {filename_glob}, only {', '.join(names)}."
    raise MachineError(cause, _GIVE_SOURCE)


def _source_files(records: str, snapshots: dict[str, str]) -> Iterator[tuple[str, SourceFile]]:
    for record in parse_records(records):
        for sha256, _, name in map(str.split, record["Checksums-Sha256"].strip().splitlines()):
            path = f"{record['Directory']}/{name}"
            snapshot = snapshots[archive_of(path)]
            yield sha256, SourceFile(record["Package"], record["Version"], path, snapshot)


def _exists(url: str) -> bool:
    from rocforge.system.transfer import exists

    return Path(unquote(urlsplit(url).path)).exists() if url.startswith("file:") else exists(url)
