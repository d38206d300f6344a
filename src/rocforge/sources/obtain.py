"""Getting a product's source onto this machine, and knowing exactly what it is."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rocforge.catalog.model import Source
from rocforge.errors import InputError, MachineError
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.roots.apt import fetch_source
from rocforge.settings import Settings
from rocforge.sources.git import checkout, commit_of
from rocforge.sources.versions import declared_version
from rocforge.system import cache
from rocforge.system.download import cached, fetch


def obtain_source(
    product: str,
    source: Source,
    alternatives: Mapping[str, Source],
    settings: Settings,
    progress: Progress,
) -> Source:
    """`source` with `path` set to an archive or a folder, and with its hash or commit."""
    if source.git:
        folder, commit = checkout(source.git, str(source.commit), settings, progress)
        return _versioned(product, replace(source, path=str(folder), commit=commit))
    if source.path and Path(source.path).is_dir():
        return describe_folder(product, source, commit_of(Path(source.path)))
    if source.debian and "packaging_sha256" in source.debian:
        return _with_packaging(source, source.debian, settings, progress)
    if source.sha256:
        return _download(source, alternatives.get(source.alternative or ""), settings, progress)

    archive = Path(source.path) if source.path else fetch(str(source.url), None, settings, progress)
    digest = sha256_of(archive)
    folder = cache.ensure(
        settings.cache / "sources" / digest, lambda place: _unpack(archive, place), progress
    )
    return _versioned(product, replace(source, path=str(folder / "source"), sha256=digest))


def describe_folder(product: str, source: Source, commit: str | None = None) -> Source:
    digest = hashlib.sha256()
    for line in _listing(Path(str(source.path))):
        digest.update(os.fsencode(line))
    return _versioned(product, replace(source, sha256=digest.hexdigest(), commit=commit))


def _versioned(product: str, source: Source) -> Source:
    folder = Path(str(source.path))
    declared = declared_version(product, [folder, folder / "include"])
    return replace(source, version=declared or source.version)


def _download(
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
        return _download(alternative, None, settings, progress)


def _with_packaging(
    source: Source, where: Mapping[str, str], settings: Settings, progress: Progress
) -> Source:
    """A folder that has Debian's debian/ in it too, where some bundled libraries are kept."""
    digest = where["packaging_sha256"]

    def make(place: Path) -> None:
        with progress.step(f"Fetching {source}"):
            _unpack(_fetch(source, settings, progress), place)
            packaging = replace(source, debian={**where, "file": "*.debian.tar.*"}, sha256=digest)
            _unpack(_fetch(packaging, settings, progress), place, "source/debian")

    name = cache.digest(str(source.sha256), digest)
    folder = cache.ensure(settings.cache / "sources" / name, make, progress)
    return replace(source, path=str(folder / "source"))


def _fetch(source: Source, settings: Settings, progress: Progress) -> Path:
    if where := source.debian:
        return fetch_source(
            where["suite"], where["package"], where["file"], str(source.sha256), settings, progress
        )
    return fetch(str(source.url), source.sha256, settings, progress)


def _unpack(archive: Path, place: Path, name: str = "source") -> None:
    unpacked = place / "unpacked"
    unpacked.mkdir(exist_ok=True)
    command: list[str | Path] = [
        "tar",
        "--extract",
        "--no-same-owner",
        "--force-local",
        "-C",
        unpacked,
        "-f",
        archive,
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    entries = list(unpacked.iterdir())
    if result.returncode or not entries:
        reason = result.stderr.partition("\n")[0] or "it is empty"
        raise InputError(
            f"Cannot unpack {archive.name}: {reason}.",
            "--source takes a folder, a tar archive or URL@REF.",
        )
    top = entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked
    shutil.move(top, place / name)


def _listing(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != ".git")
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for path in (Path(parent, name) for name in sorted([*files, *links])):
            content = path.readlink() if path.is_symlink() else sha256_of(path)
            yield f"{path.relative_to(folder)}\0{content}\0{os.access(path, os.X_OK)}\n"
