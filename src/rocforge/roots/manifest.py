"""The record, kept beside each root, of the packages that it was made from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rocforge.files import write_atomically

FORMAT = 1
FILE = "packages.json"


@dataclass(frozen=True)
class SystemPackage:
    name: str
    version: str
    sha256: str
    """The hash of the .deb."""
    files: tuple[str, ...]
    """Absolute paths inside the root, with /bin, /lib and the like under /usr."""
    source: str | None = None
    """The source package. It is None only in a root that rocforge 0.1 made."""
    source_version: str | None = None


class _Manifest(msgspec.Struct):
    packages: list[SystemPackage]
    sources: dict[str, tuple[str | None, str | None]] = {}


def read_manifest(folder: Path) -> list[SystemPackage]:
    manifest = msgspec.json.decode((folder / FILE).read_bytes(), type=_Manifest)
    packages = []
    for package in manifest.packages:
        source, version = manifest.sources.get(package.name, (None, None))
        packages.append(replace(package, source=source, source_version=version))
    return packages


def write_manifest(folder: Path, packages: Iterable[SystemPackage]) -> None:
    """Write the manifest. Sources have their own key, so that rocforge 0.1 can share the cache."""
    entries, sources = [], {}
    for package in packages:
        entry = msgspec.to_builtins(package)
        sources[package.name] = (entry.pop("source"), entry.pop("source_version"))
        entries.append(entry)
    document = {"format": FORMAT, "packages": entries, "sources": sources}
    write_atomically(folder / FILE, msgspec.json.encode(document))
