"""Getting a product's source onto this machine, and knowing exactly what it is."""

import dataclasses
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from rocforge.address import Address
from rocforge.catalog.model import ProductEntry, Source, Submodule
from rocforge.errors import InputError, MachineError
from rocforge.files import draft_in, link_or_copy, read_json, sha256_of, write_atomically
from rocforge.progress import Progress
from rocforge.resolve.graph import Graph, Node
from rocforge.roots.selection import fetch_source, source_addresses
from rocforge.settings import Settings
from rocforge.sources import pypi
from rocforge.sources.git import checkout, last_commit, resolve_ref
from rocforge.system import archives, cache
from rocforge.system.download import cached, fetch

_PIN_FORMAT = 1
_VERSION_FILE_CHARACTERS = 2**20


@dataclass(frozen=True)
class Pin:
    """What a source was when this cache first met it: a file's hash, or a ref's commit."""

    subject: str
    file: Path

    @classmethod
    def named(cls, subject: str, settings: Settings, *hidden: str) -> Self:
        name = cache.digest(subject, *hidden)
        return cls(subject, cache.cache_folder("source-pins", settings) / f"{name}.json")

    @classmethod
    def of(cls, source: Source, settings: Settings) -> Self:
        """A query or a token may choose the file, so it counts. Who logs in does not."""
        address = _address(source).without_login
        subject = f"{address}@{source.commit}" if source.git else str(address)
        return cls.named(subject, settings, *([address.digest] if address.secrets else []))

    def read(self) -> str | None:
        try:
            return str(read_json(self.file)["value"])
        except FileNotFoundError:
            return None
        except (ValueError, LookupError) as error:
            raise InputError(
                f"The record of {self.subject} is damaged.", f"Delete {self.file}."
            ) from error

    def first(self, value: str) -> str:
        """Record `value` unless another was recorded before, and return the one that stands."""
        if recorded := self.read():
            return recorded
        document = {"format": _PIN_FORMAT, "subject": self.subject, "value": value}
        write_atomically(self.file, json.dumps(document, indent=2) + "\n")
        return value

    def enforce(self, value: str) -> None:
        if (recorded := self.first(value)) != value:
            raise InputError(
                f"{self.subject} has changed since it was first built: "
                f"it was {recorded}, and is now {value}.",
                f"If you trust the change, delete {self.file} and run the command again.",
            )


@dataclass(frozen=True)
class Download:
    """An archive with the URLs to try for it, or a git repository with its commit."""

    urls: Sequence[str]
    sha256: str | None = None
    commit: str | None = None


def with_sources(graph: Graph, settings: Settings, progress: Progress) -> Graph:
    """The graph with every source of the catalog's fetched. A user's own is by now identified."""
    return _with_each_source(graph, lambda node, source: _fetched(node, source, settings, progress))


def with_addressable_sources(graph: Graph, settings: Settings, progress: Progress) -> Graph:
    """The graph with only those sources fetched that conda-build could not fetch by itself."""

    def addressable(node: Node, source: Source) -> Source:
        if source.address and not source.address.secrets:
            return _as_pinned(source, settings)
        return _fetched(node, source, settings, progress)

    return _with_each_source(graph, addressable)


def downloads_for_others(node: Node, settings: Settings, progress: Progress) -> dict[str, Download]:
    """Return how another machine gets a product's source, by the folder that each part fills."""
    source = node.source
    if not source or not (source.is_remote or _is_in_cache(source, settings)):
        return {}  # a folder of the user's own, which the recipe names as it was given
    if where := source.debian:
        main = Submodule(where["suite"], where["package"], str(source.sha256), where["file"])
        return {
            folder: Download(
                [
                    _for_others(address, progress)
                    for address in source_addresses(
                        part.suite, part.package, part.file, part.sha256, settings, progress
                    )
                ],
                sha256=part.sha256,
            )
            for folder, part in {"": main, **source.additions}.items()
        }
    if not source.address:
        raise InputError(
            f"The source of {node.name} has no address that a CI could fetch it from.",
            "Give --source a URL, or write recipes for this machine with `rocforge render`.",
        )
    source = source if node.is_custom else _as_pinned(source, settings)
    urls = [_for_others(_address(source), progress)]
    return {
        "": Download(urls, commit=source.commit) if source.git else Download(urls, source.sha256)
    }


def identify_source(
    source: Source, product: ProductEntry, settings: Settings, progress: Progress
) -> Source:
    """Fetch a source that the user brings, and give it the version that its files declare."""
    source = obtain_source(source, None, settings, progress, follow_branch=True)
    folder = Path(str(source.path))
    version = declared_version(product, [folder, folder / "include"]) or source.version
    if product.nightlies:
        version += f".dev{_date_of(source, settings)}"
    return replace(source, version=version)


def declared_version(product: ProductEntry, places: Iterable[Path]) -> str | None:
    """Look in `places`, each of which is the version's file or a folder that may hold it."""
    if not product.version_file:
        return None
    for place in places:
        file = place / product.version_file if place.is_dir() else place
        if file.name == product.version_file and file.is_file():
            with file.open(errors="replace") as stream:
                numbers = re.findall(product.version_pattern, stream.read(_VERSION_FILE_CHARACTERS))
            if len(numbers) >= 3:
                return ".".join(numbers[:3])
    return None


def obtain_source(
    source: Source,
    alternative: Source | None,
    settings: Settings,
    progress: Progress,
    *,
    follow_branch: bool = False,
) -> Source:
    """Return `source` with `path` set to an archive or a folder, and with its hash or commit."""
    if source.git:
        return _checked_out(source, settings, progress, follow_branch)
    if source.path and (folder := Path(source.path)).is_dir():
        head = last_commit(folder)
        return replace(source, sha256=_hash_of_folder(folder), commit=head[0] if head else None)
    if source.additions:
        return _with_additions(source, settings, progress)
    if source.path:
        return _unpacked(source, Path(source.path), settings, progress)
    if source.sha256:
        return _downloaded(source, alternative, settings, progress)

    pin = Pin.of(source, settings)
    archive = cached(pinned, settings) if (pinned := pin.read()) else None
    archive = archive or fetch(_address(source), None, settings, progress)
    # Only what unpacks is pinned, and never an error page or a download that was cut short.
    source = _unpacked(source, archive, settings, progress)
    pin.enforce(str(source.sha256))
    return source


def fetch_wheels(
    source: Source, pythons: Sequence[str], settings: Settings, progress: Progress
) -> Path:
    """Return a folder that holds the source's wheel for each of `pythons`, and nothing else."""

    def gather(place: Path) -> None:
        for python in pythons:
            wheel = _wheel(source, python, settings, progress)
            link_or_copy(wheel, place / "source" / wheel.name)

    name = cache.digest(sorted(source.wheels[python] for python in pythons))
    return cache.ensure(_entry(name, settings), gather, progress) / "source"


def _address(source: Source) -> Address:
    return source.address or Address("")


def _is_in_cache(source: Source, settings: Settings) -> bool:
    return Path(str(source.path)).is_relative_to(cache.cache_folder("sources", settings))


def _for_others(address: Address, progress: Progress) -> str:
    if address.without_login.secrets:
        raise InputError(
            f"{address} has a token or a query, which must not go into a feedstock.",
            "Name an address without one.",
        )
    if address.secrets:
        progress.note(f"warning: the login of {address} is left out. Give the CI a .netrc.")
    return address.public


def _entry(name: str, settings: Settings) -> Path:
    return cache.cache_folder("sources", settings) / name


def _with_each_source(graph: Graph, change: Callable[[Node, Source], Source]) -> Graph:
    def changed(node: Node) -> Node:
        if not node.source or node.is_custom:
            return node
        return dataclasses.replace(node, source=change(node, node.source))

    return graph.map(changed)


def _fetched(node: Node, source: Source, settings: Settings, progress: Progress) -> Source:
    if source.wheels:
        return replace(source, path=str(fetch_wheels(source, node.pythons, settings, progress)))
    return obtain_source(source, node.alternative, settings, progress)


def _as_pinned(source: Source, settings: Settings) -> Source:
    """`source` with the hash or commit that was recorded at its first use, if there was one."""
    pinned = Pin.of(source, settings).read()
    if source.git:
        return replace(source, commit=pinned or source.commit)
    return replace(source, sha256=source.sha256 or pinned)


def _checked_out(
    source: Source, settings: Settings, progress: Progress, follow_branch: bool
) -> Source:
    pin, url = Pin.of(source, settings), _address(source)
    commit, is_tag = None if follow_branch else pin.read(), False
    if not commit:
        commit, is_tag = resolve_ref(url, str(source.commit), settings, progress)
    folder = checkout(url, commit, settings, progress)
    if is_tag or not follow_branch:
        pin.enforce(commit)
    return replace(source, path=str(folder), commit=commit)


def _unpacked(source: Source, archive: Path, settings: Settings, progress: Progress) -> Source:
    digest = sha256_of(archive)
    if source.sha256 and source.sha256.lower() != digest:
        raise InputError(
            f"{archive} has the SHA-256 {digest}, and the catalog says {source.sha256}.",
            "Correct whichever is wrong.",
        )
    name = str(_address(source)) if source.url else archive.name
    folder = cache.ensure(
        _entry(digest, settings), lambda place: _unpack(archive, place / "source", name), progress
    )
    return replace(source, path=str(folder / "source"), sha256=digest)


def _downloaded(
    source: Source, alternative: Source | None, settings: Settings, progress: Progress
) -> Source:
    # Once the alternative has served, it stays: the same command must name the same package.
    for choice in filter(None, (source, alternative)):
        if file := cached(str(choice.sha256), settings):
            return replace(choice, path=str(file))
    try:
        with progress.step(f"Fetching {source}"):
            return replace(source, path=str(_fetch(source, settings, progress)))
    except MachineError as error:
        if not alternative:
            raise
        progress.note(f"    {error.cause}")
        return _downloaded(alternative, None, settings, progress)


def _with_additions(source: Source, settings: Settings, progress: Progress) -> Source:
    """Unpack a Debian source, and into it the other archives that hold its bundled libraries."""

    def make(place: Path) -> None:
        with progress.step(f"Fetching {source}"):
            _unpack(_fetch(source, settings, progress), place / "source", str(source))
            for folder, part in source.additions.items():
                archive = fetch_source(
                    part.suite, part.package, part.file, part.sha256, settings, progress
                )
                _unpack(archive, place / "source" / folder, archive.name)

    name = cache.digest(*source.debian_files, *source.submodules)
    return replace(
        source, path=str(cache.ensure(_entry(name, settings), make, progress) / "source")
    )


def _fetch(source: Source, settings: Settings, progress: Progress) -> Path:
    if where := source.debian:
        return fetch_source(
            where["suite"], where["package"], where["file"], str(source.sha256), settings, progress
        )
    if source.pypi:
        return pypi.fetch_archive(source, settings, progress)
    return fetch(_address(source), source.sha256, settings, progress)


def _wheel(source: Source, python: str, settings: Settings, progress: Progress) -> Path:
    def download(place: Path) -> None:
        with progress.step(f"Fetching {source} for Python {python}"):
            pypi.download_wheel(source, python, place, settings)

    sha256 = source.wheels[python].lower()
    return next(cache.ensure(_entry(sha256, settings), download, progress).glob("*.whl"))


def _unpack(archive: Path, destination: Path, name: str) -> None:
    """Unpack a source. As in conda-build, a single folder at the top stands for the whole."""
    next_step = "--source takes a folder, a tar archive or URL@REF."
    with draft_in(destination.parent) as unpacked:
        try:
            archives.unpack(archive, unpacked, faithfully=True)
        except InputError as error:
            reason = error.cause.rpartition("cannot be unpacked: ")[2]
            raise InputError(f"Cannot unpack {name}: {reason}", next_step) from error
        top = list(unpacked.iterdir())
        if not top:
            raise InputError(f"Cannot unpack {name}: it is empty.", next_step)
        has_one_folder = len(top) == 1 and top[0].is_dir() and not top[0].is_symlink()
        (top[0] if has_one_folder else unpacked).rename(destination)


def _date_of(source: Source, settings: Settings) -> str:
    """The day of the source's commit, or else of its first build. It never depends on today."""
    head = last_commit(Path(str(source.path)))
    seconds = os.environ.get("SOURCE_DATE_EPOCH", "").strip() or (head and str(head[1]))
    if not seconds:
        pin = Pin.named(f"the date of the source {source.sha256}", settings)
        seconds = pin.first(str(int(time.time())))
    if not re.fullmatch(r"[0-9]{1,11}", seconds):
        raise InputError(f"SOURCE_DATE_EPOCH is {seconds[:40]!r}.", "Set it to seconds since 1970.")
    return time.strftime("%Y%m%d", time.gmtime(int(seconds)))


def _hash_of_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for line in _listing(folder):
        digest.update(os.fsencode(line))
    return digest.hexdigest()


def _listing(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != ".git")
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for path in (Path(parent, name) for name in sorted([*files, *links])):
            if path.is_symlink() or path.is_file():  # reading a pipe would never end
                content = path.readlink() if path.is_symlink() else sha256_of(path)
                yield f"{path.relative_to(folder)}\0{content}\0{os.access(path, os.X_OK)}\n"
