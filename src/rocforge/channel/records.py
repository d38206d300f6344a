"""A package's entry in a channel's index, read from the package itself."""

import hashlib
import json
import re
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any

import zstandard

from rocforge.errors import InputError

Record = dict[str, Any]

SUBDIR = "linux-64"
NOARCH = "noarch"
EXTENSIONS = (".conda", ".tar.bz2")

_FILE_NAME = re.compile(r"\w[\w.+!-]{0,230}\.(conda|tar\.bz2)", re.ASCII)
_LARGEST_INDEX_JSON = 1 << 20
_UNREADABLE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zstandard.ZstdError,
    EOFError,
    NotImplementedError,
    ValueError,
)


def is_package_name(name: str) -> bool:
    """Whether this names a package file, and so is safe as part of a path or URL."""
    return _FILE_NAME.fullmatch(name) is not None


def read_record(package: Path) -> Record:
    """The package's info/index.json, with its `size`, `md5` and `sha256`."""
    if not package.is_file():
        raise InputError(f"{package} is not a file.", "Name a .conda package.")
    try:
        record = _index_json(package)
        _validate(record)
    except _UNREADABLE as error:
        raise InputError(
            f"{package} is not a conda package ({error}).", "Build or download it again."
        ) from error
    stem = "{name}-{version}-{build}".format_map(record)
    if not is_package_name(package.name) or package.name not in {stem + e for e in EXTENSIONS}:
        raise InputError(
            f"{package} holds the package {stem[:200]!r}.",
            "conda needs the file to be named NAME-VERSION-BUILD.conda.",
        )
    # Ours hold no time, to be reproducible, but solvers need one to prefer the newer of two builds.
    written = package.stat().st_mtime_ns // 10**6
    return {"depends": [], "subdir": SUBDIR, "timestamp": written, **record, **_digests(package)}


def _index_json(package: Path) -> Any:
    if package.name.endswith(".tar.bz2"):
        with package.open("rb") as stream:
            return _find_index_json(stream)
    with zipfile.ZipFile(package) as archive:
        for member in archive.namelist():
            if member.startswith("info-") and member.endswith(".tar.zst"):
                with archive.open(member) as compressed:
                    return _find_index_json(zstandard.ZstdDecompressor().stream_reader(compressed))
    raise ValueError("it has no info archive")


def _find_index_json(stream: IO[bytes]) -> Any:
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            if member.name.removeprefix("./") == "info/index.json" and member.isfile():
                if member.size > _LARGEST_INDEX_JSON:
                    raise ValueError("its info/index.json is over 1 MiB")
                if content := archive.extractfile(member):
                    return json.load(content)
    raise ValueError("it has no info/index.json")


def _validate(record: Any) -> None:
    """One malformed entry would stop every client from reading the whole index."""
    if not isinstance(record, dict):
        raise ValueError("its info/index.json is not an object")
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
