"""Reading one catalog file. The built-in files and a site's have the same form."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from rocforge.catalog.model import (
    Component,
    Entry,
    ProductEntry,
    Release,
    Revision,
    Source,
    Supplier,
    System,
)
from rocforge.catalog.ranges import ANY_VERSION, VersionRange
from rocforge.catalog.rules import Options, Rule
from rocforge.catalog.targets import parse_targets
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError

FORMAT = 1
_LARGEST_FILE = 10**6
_NAMED_BY_KEY = ("system", "product", "component")


class GpuEntry(Entry, frozen=True):
    """A GPU that a site adds: the cards that have it, and the releases that serve it."""

    cards: tuple[str, ...] = ()
    rocm: VersionRange = ANY_VERSION


class CatalogFile(Entry, frozen=True):
    format: int | str = FORMAT
    revision: Revision = 0
    release: tuple[Release, ...] = ()
    system: Mapping[str, System] = field(default_factory=dict)
    product: Mapping[str, ProductEntry] = field(default_factory=dict)
    component: Mapping[str, Component] = field(default_factory=dict)
    source: Mapping[str, Mapping[str, Source]] = field(default_factory=dict)
    gpu: Mapping[str, GpuEntry] = field(default_factory=dict)
    options: Options = field(default_factory=dict)
    rule: tuple[Rule, ...] = ()


def read_catalog_file(path: Path) -> CatalogFile:
    """Raise OSError or ValueError if the file is unreadable or is not laid out as it should be."""
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is over 1 MB")
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if str(document.get("format", FORMAT)) != str(FORMAT):
        raise ValueError(f"this rocforge reads format {FORMAT}")

    def parse(kind: type, text: object) -> object:
        if isinstance(text, kind):
            return text
        if not isinstance(text, str):
            raise TypeError(f"Expected `str`, got `{type(text).__name__}`")
        return path.parent / text if kind is Path else kind(text)

    with suppress(AttributeError, TypeError, KeyError):  # msgspec says where the shape is wrong
        _prepare(document, path.parent)
    return msgspec.convert(document, CatalogFile, dec_hook=parse)


def _prepare(document: dict[str, Any], folder: Path) -> None:
    """Spell out what the file leaves implicit, so that each table is one whole entry."""
    for section in _NAMED_BY_KEY:
        for name, entry in document.get(section, {}).items():
            entry["name"] = name
    for sources in document.get("source", {}).values():
        for source in sources.values():
            if "path" in source:
                source["path"] = str(folder / source["path"])
    for rule in document.get("rule", ()):
        if isinstance(patches := rule.get("set", {}).get("patches"), list):
            rule["set"]["patches"] = [str(folder / name) for name in patches]
    if "release" in document:
        document["release"] = [row for entry in document["release"] for row in _rows(entry)]


def _rows(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A [release.debian] table is a row of its own, which starts from the one that holds it."""
    debian = entry.pop("debian", None)
    yield _parsed(entry)
    if debian is not None:
        shared = {key: entry[key] for key in ("version", "targets", "os", "sources")}
        yield _parsed(shared | debian | {"suppliers": [Supplier.DEBIAN]})


def _parsed(row: dict[str, Any]) -> dict[str, Any]:
    for key in ("version", "targets"):
        if not isinstance(row.get(key), str):
            raise ValueError(f'a [[release]] needs its {key} as text, like {key} = "..."')
    try:
        version, targets = RocmVersion.parse(row["version"]), parse_targets(row["targets"])
    except InputError as error:
        raise ValueError(error.cause.removesuffix(".")) from None
    return row | {"version": version, "targets": targets}
