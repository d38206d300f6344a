"""A package's entry in a channel's index, read from the package itself."""

import hashlib
import re
from pathlib import Path
from typing import Any

from rocforge.channel.archive import read_info, reading
from rocforge.errors import InputError

Record = dict[str, Any]

SUBDIR = "linux-64"
NOARCH = "noarch"
EXTENSIONS = (".conda", ".tar.bz2")

_FILE_NAME = re.compile(r"\w[\w.+!-]{0,230}\.(conda|tar\.bz2)", re.ASCII)


def is_package_name(name: str) -> bool:
    """Whether this names a package file, and so is safe as part of a path or URL."""
    return _FILE_NAME.fullmatch(name) is not None


def read_record(package: Path) -> Record:
    """The package's info/index.json, with its `size`, `md5` and `sha256`."""
    if not package.is_file():
        raise InputError(f"{package} is not a file.", "Name a .conda package.")
    record = read_info(package, "index.json")
    with reading(package):
        _validate(record)
    stem = "{name}-{version}-{build}".format_map(record)
    if not is_package_name(package.name) or package.name not in {stem + e for e in EXTENSIONS}:
        raise InputError(
            f"{package} holds the package {stem[:200]!r}.",
            "conda needs the file to be named NAME-VERSION-BUILD.conda.",
        )
    # rocforge's packages hold no time, to be reproducible, but solvers break ties with one.
    written = package.stat().st_mtime_ns // 10**6
    return {"depends": [], "subdir": SUBDIR, "timestamp": written, **record, **_digests(package)}


def read_about(package: Path) -> dict[str, Any]:
    """The package's info/about.json, where `extra.rocforge` says how it was built."""
    return read_info(package, "about.json")


def _validate(record: Record) -> None:
    """Check the types, since one malformed entry stops clients from reading the whole index."""
    for field, kind in (("name", str), ("version", str), ("build", str), ("build_number", int)):
        if not isinstance(record.get(field), kind):
            raise ValueError(f"its {field} is missing or malformed")
    for field in ("depends", "constrains"):
        specs = record.get(field, [])
        if not isinstance(specs, list) or not all(isinstance(spec, str) for spec in specs):
            raise ValueError(f"its {field} is not a list of strings")
    if record.get("subdir", SUBDIR) not in (SUBDIR, NOARCH):
        raise ValueError(f"it is not for {SUBDIR}")


def _digests(package: Path) -> Record:
    md5, sha256, size = hashlib.md5(usedforsecurity=False), hashlib.sha256(), 0
    with package.open("rb") as stream:
        while block := stream.read(1 << 20):
            md5.update(block)
            sha256.update(block)
            size += len(block)
    return {"size": size, "md5": md5.hexdigest(), "sha256": sha256.hexdigest()}
