"""Reading what is inside a conda package, with conda's own streaming library."""

import hashlib
import json
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from conda_package_streaming.package_streaming import stream_conda_component

from rocforge.errors import InputError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

Member = tuple[tarfile.TarInfo, IO[bytes] | None]
"""An entry of a package's tar archive and, if it is a regular file, its content."""

_LARGEST_JSON = 1 << 20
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
        for archive, member in entries:
            member.name = member.name.removeprefix("./")
            # A .tar.bz2 package holds both parts in one archive.
            if package.suffix == ".conda" or member.name.startswith("info/") == (part == "info"):
                yield member, archive.extractfile(member) if member.isfile() else None


def read_info(package: Path, name: str) -> dict[str, Any]:
    """Parse one of the JSON files in the package's info/ folder, such as about.json."""
    with reading(package):
        for member, content in members(package, "info"):
            if content and member.name == f"info/{name}":
                if member.size > _LARGEST_JSON:
                    raise ValueError(f"its info/{name} is over 1 MiB")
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
