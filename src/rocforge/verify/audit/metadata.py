"""What conda packages and wheels declare about themselves."""

import email
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocforge.errors import InputError

Version = tuple[int, ...]

LARGEST_RECORD = 64 * 2**20
_NAME = re.compile(r"[\w.-]+")
_LOWER_BOUND = re.compile(r"(?<![<!=])(?:>=?|==?|\s)\s*(\d{1,4})\.(\d{1,4})")
_STOCK = re.compile(r"(?:^|/)(?:conda-forge|defaults|pkgs/main)[/ ]")
_MANYLINUX = re.compile(r"manylinux(?:_(\d{1,4})_(\d{1,4})|(\d+))_")
_OLD_MANYLINUX = {"1": (2, 5), "2010": (2, 12), "2014": (2, 17)}


@dataclass(frozen=True)
class Declared:
    dependencies: frozenset[str] = frozenset()
    """Packages that an installer would add, and that are not here to be looked at."""
    glibc: Version | None = None
    """The oldest glibc on which an installer would accept this."""
    prefixes: tuple[str, ...] = ()
    """Absolute paths that will be the root once it is installed."""
    owned: frozenset[str] = frozenset()
    """In an environment, the files that came from conda packages."""
    stock: frozenset[str] = frozenset()
    """Those of them that came from conda-forge or Anaconda."""


def of_environment(prefix: Path) -> Declared:
    floors: list[Version] = []
    owned: set[str] = set()
    stock: set[str] = set()
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = _read_json(path)
        floors += _glibc_floors(record)
        owned.update(_strings(record.get("files")))
        if _STOCK.search(f"{record.get('channel')} {record.get('url')}"):
            stock.update(_strings(record.get("files")))
    return Declared(
        glibc=max(floors, default=None),
        prefixes=(str(prefix),),
        owned=frozenset(owned),
        stock=frozenset(stock),
    )


def of_package(folder: Path) -> Declared:
    index = _read_json(folder / "info/index.json")
    listing = folder / "info/paths.json"
    entries = _read_json(listing).get("paths") if listing.exists() else None
    placeholders = [
        entry.get("prefix_placeholder")
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict)
    ]
    return Declared(
        dependencies=_names(_strings(index.get("depends"))),
        glibc=max(_glibc_floors(index), default=None),
        prefixes=tuple(sorted({text for text in _strings(placeholders) if text.startswith("/")})),
    )


def of_wheel(folder: Path) -> Declared:
    def headers(file: str, name: str) -> list[str]:
        messages = map(email.message_from_bytes, map(_read, folder.glob(f"*.dist-info/{file}")))
        return [str(value) for message in messages for value in message.get_all(name, [])]

    floors = [
        (int(major), int(minor)) if major else _OLD_MANYLINUX.get(old)
        for major, minor, old in _MANYLINUX.findall(" ".join(headers("WHEEL", "Tag")))
    ]
    requirements = headers("METADATA", "Requires-Dist")
    return Declared(
        dependencies=_names([line for line in requirements if not re.search(r";.*extra", line)]),
        glibc=min(filter(None, floors), default=None),
    )


def _names(specs: list[str]) -> frozenset[str]:
    matches = (_NAME.match(spec.strip().rpartition("::")[2]) for spec in specs)
    return frozenset(match[0].lower() for match in matches if match and match[0][:2] != "__")


def _glibc_floors(record: dict[str, Any]) -> list[Version]:
    specs = _strings(record.get("depends")) + _strings(record.get("constrains"))
    bounds = (_LOWER_BOUND.search(spec[:200]) for spec in specs if spec.startswith("__glibc"))
    return [(int(bound[1]), int(bound[2])) for bound in bounds if bound]


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise _damaged(path, "is missing")
    if path.stat().st_size > LARGEST_RECORD:
        raise _damaged(path, f"is past the limit of {LARGEST_RECORD:,} bytes")
    return path.read_bytes()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise _damaged(path, "is not JSON") from error
    if not isinstance(document, dict):
        raise _damaged(path, "is not a JSON object")
    return document


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path.parent.name}/{path.name} {fault}.", "Download or install that package again."
    )
