"""A package's record, read from the package itself, and conda's index files of such records."""

import hashlib
import json
import re
import sys
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
import zstandard
from conda_package_streaming.package_streaming import stream_conda_component

from rocforge.errors import InputError, UnreadableError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

Record = dict[str, Any]
"""A package's entry in a channel's index."""
Member = tuple[tarfile.TarInfo, IO[bytes] | None]
"""An entry of a package's tar archive and, if it is a regular file, its content."""

SUBDIR = "linux-64"
NOARCH = "noarch"
EXTENSIONS = (".conda", ".tar.bz2")

INSTALLED_SIZE = "installed_size"
"""Our key, in a published record, for the bytes that the package installs."""

REPODATA = "repodata.json"
SHARDS_INDEX = "repodata_shards.msgpack.zst"
SHARDS = "shards"
# Clients prefer these forms to repodata.json, and would not see a change if they stayed behind.
# So none is ever written, and any that another indexer left is deleted before a change.
VARIANTS = (
    "repodata.json.zst",
    "repodata.json.bz2",
    "repodata.jlap",
    "current_repodata.json",
    "current_repodata.json.zst",
    "current_repodata.json.bz2",
)

LARGEST_INDEX = 256 << 20
"""In bytes. A record takes about a kilobyte."""
_LARGEST_INFO = 256 << 20
_LARGEST_JSON = 1 << 20
_LARGEST_LIST_OF_FILES = 64 << 20

_FILE_NAME = re.compile(r"\w[\w.+!-]{0,230}\.(conda|tar\.bz2)", re.ASCII)
_CHECKSUMS = ("md5", "sha256")
_SIGNS_OF_DAMAGE = (
    AssertionError,
    EOFError,
    LookupError,
    RuntimeError,
    ValueError,
    ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def reading(package: Path) -> Iterator[None]:
    """Turn any sign of a damaged archive inside the block into an error that names the package."""
    try:
        yield
    except (*_SIGNS_OF_DAMAGE, OSError) as error:
        # bz2 reports damaged data as an OSError without a number.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{package} is not a conda package ({error}).", "Build or download it again."
        ) from error


def members(package: Path, part: Literal["info", "pkg"]) -> Iterator[Member]:
    """Stream the package's metadata ("info") or the files that it installs ("pkg")."""
    # Given no stem, the library finds the parts of a file that has been renamed.
    extension = ".conda" if package.suffix == ".conda" else package.name
    with (
        package.open("rb") as stream,
        closing(stream_conda_component(extension, stream, part)) as entries,
    ):
        info_size = 0
        for archive, member in entries:
            member.name = member.name.removeprefix("./")
            # A .tar.bz2 package holds both parts in one archive.
            is_info = member.name.startswith("info/")
            if package.suffix == ".conda":
                is_info = part == "info"
            if is_info:
                info_size += tarfile.BLOCKSIZE + member.size
            if info_size > _LARGEST_INFO:
                raise ValueError(f"its info/ is over {_LARGEST_INFO >> 20} MiB")
            if is_info == (part == "info"):
                yield member, archive.extractfile(member) if member.isfile() else None


def read_info(package: Path, name: str, limit: int = _LARGEST_JSON) -> dict[str, Any]:
    """Parse one of the JSON files in the package's info/ folder, such as about.json."""
    with reading(package):
        for member, content in members(package, "info"):
            if content and member.name == f"info/{name}":
                if member.size > limit:
                    raise ValueError(f"its info/{name} is over {limit >> 20} MiB")
                if not isinstance(document := json.load(content), dict):
                    raise ValueError(f"its info/{name} is not an object")
                return document
        raise ValueError(f"it has no info/{name}")


def installs_the_same(first: Path, second: Path) -> bool:
    """Whether two packages have the same index.json and files, however they were compressed."""
    return _installed_content(first) == _installed_content(second)


def _installed_content(package: Path) -> tuple[dict[str, Any], dict[str, object]]:
    with reading(package):
        files: dict[str, object] = {
            member.name: (member.mode, member.linkname, content and _sha256(content))
            for member, content in members(package, "pkg")
        }
    return read_info(package, "index.json"), files


def _sha256(content: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := content.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def is_package_name(name: str) -> bool:
    """Whether this names a package file, and so is safe as part of a path or URL."""
    return _FILE_NAME.fullmatch(name) is not None


def exact_spec(record: Record) -> str:
    """The spec that matches this one package."""
    return "{name} =={version} {build}".format_map(record)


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


def installed_size(package: Path) -> Record:
    """The record's entry for it, or nothing if the package does not list its files' sizes."""
    try:
        paths = read_info(package, "paths.json", _LARGEST_LIST_OF_FILES)["paths"]
        # A link has the size of its target here, and takes none.
        files = (entry for entry in paths if entry["path_type"] == "hardlink")
        return {INSTALLED_SIZE: sum(int(entry["size_in_bytes"]) for entry in files)}
    except (InputError, KeyError, TypeError, ValueError):
        return {}


def read_provenance(package: Path) -> dict[str, Any]:
    """How rocforge built the package. Metapackages and other builders' packages say nothing."""
    with suppress(InputError):
        match read_about(package):
            case {"extra": {"rocforge": dict(provenance)}}:
                return provenance
    return {}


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


def parse_json(content: bytes) -> Any:
    """Parse an index, or raise ValueError."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dump_repodata(subdir: str, records: Mapping[str, Record], **more: Any) -> bytes:
    document = {"info": {"subdir": subdir}, **by_format(records), "repodata_version": 1, **more}
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def by_format(records: Mapping[str, Record]) -> dict[str, dict[str, Record]]:
    """Split records between conda's two keys, for .tar.bz2 and for .conda files."""
    return {
        "packages": {name: r for name, r in records.items() if not name.endswith(".conda")},
        "packages.conda": {name: r for name, r in records.items() if name.endswith(".conda")},
    }


def records_in(document: Any) -> dict[str, Record]:
    """The records of a parsed repodata.json by file name. Raises ValueError if it is not one."""
    try:
        if "packages" not in document and "packages.conda" not in document:
            raise ValueError("it lists no packages")
        records = {**document.get("packages", {}), **document.get("packages.conda", {})}
        for name, record in records.items():
            fields = (record.get("name"), record.get("version"), record.get("build"))
            if not is_package_name(name) or not all(isinstance(text, str) for text in fields):
                raise ValueError(f"its entry {name[:80]!r} is malformed")
    except (TypeError, AttributeError) as error:
        raise ValueError("it has the wrong shape") from error
    return records


def split_into_shards(
    subdir: str, records: Mapping[str, Record], **more: Any
) -> tuple[bytes, dict[str, bytes]]:
    """Return the list of shards, and each shard by its file name in the folder `SHARDS`.

    This form of an index (CEP 16) has one small file for each package name. pixi and py-rattler
    ask for it first. They fall back to repodata.json after a 404, but not after the 403 with which
    a bucket answers a reader who may not list it.
    """
    by_name: dict[str, dict[str, Record]] = defaultdict(dict)
    for file, record in records.items():
        checksums = {key: bytes.fromhex(record[key]) for key in _CHECKSUMS if record.get(key)}
        by_name[record["name"]][file] = record | checksums
    shards = {name: _pack({**by_format(files), "removed": []}) for name, files in by_name.items()}
    digests = {name: hashlib.sha256(shard).digest() for name, shard in shards.items()}
    info = {"subdir": subdir, "base_url": "", "shards_base_url": f"./{SHARDS}/"}
    return (
        _pack({"version": 1, "info": info, "shards": digests, **more}),
        {f"{digests[name].hex()}.msgpack.zst": shard for name, shard in shards.items()},
    )


def files_in_shards(shards_index: bytes, read_shard: Callable[[str], bytes]) -> set[str]:
    """The files that a sharded index offers. `read_shard` gets a name in the folder `SHARDS`."""
    try:
        digests = _unpack(shards_index)["shards"].values()
        shards = (_unpack(read_shard(f"{digest.hex()}.msgpack.zst")) for digest in digests)
        return {name for shard in shards for name in records_in(shard)}
    except (zstandard.ZstdError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(
            f"The sharded index is damaged ({error}).", f"Delete {SHARDS_INDEX}."
        ) from error


def _unpack(content: bytes) -> Any:
    with zstandard.ZstdDecompressor().stream_reader(content) as stream:
        return msgspec.msgpack.decode(stream.read(LARGEST_INDEX))


def _pack(document: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(document, order="deterministic"))
