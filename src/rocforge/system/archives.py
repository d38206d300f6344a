"""Unpacking conda packages and wheels that nobody vouches for."""

import bz2
import errno
import os
import shutil
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self, cast

import zstandard

from rocforge.errors import InputError

SUFFIXES = (".conda", ".tar.bz2", ".whl")
_GIB = 2**30
_HEADER_BYTES = 2**20
_DEEPEST = 100
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstandard.ZstdError,
    EOFError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    ValueError,
)
# What a hostile name or damaged stream can cause, unlike a full disk. bz2 sets no errno.
_DAMAGE_ERRNOS = (None, errno.EEXIST, errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Limits:
    file_bytes: int = 16 * _GIB
    total_bytes: int = 64 * _GIB
    members: int = 500_000
    ratio: int = 1000
    """How many times its own size an archive may grow to, once past `free_bytes`."""
    free_bytes: int = _GIB


LIMITS = Limits()


def unpack(archive: Path, destination: Path, limits: Limits = LIMITS) -> None:
    """Lay the files out in an empty folder as an installer would, with no permission bits."""
    tree = _Tree(destination.resolve(), limits, archive.stat().st_size)
    try:
        if archive.name.endswith(".tar.bz2"):
            with bz2.open(archive) as stream:
                _unpack_tar(stream, tree)
        else:
            with zipfile.ZipFile(archive) as outer:
                (_unpack_conda if archive.suffix == ".conda" else _unpack_zip)(outer, tree)
        tree.make_symlinks()
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_ERRNOS:
            raise
        raise InputError(
            f"{archive} cannot be unpacked: {str(error)[:300] or 'it ends too soon'}.",
            "Download or build it again, and do not install this copy.",
        ) from error


def installed_name(name: str) -> str:
    """Where a wheel's file is installed. pip moves what is in .data/platlib to the top."""
    top, _, rest = name.partition("/")
    scheme, _, inside = rest.partition("/")
    return inside if top.endswith(".data") and scheme in ("platlib", "purelib") else name


class _Tree:
    """The folder being filled. Sizes are charged when announced, before any byte is unpacked."""

    def __init__(self, root: Path, limits: Limits, archive_bytes: int) -> None:
        self._root = root
        self._limits = limits
        self._most_bytes = min(
            limits.total_bytes, max(limits.free_bytes, limits.ratio * archive_bytes)
        )
        self._bytes = self._members = 0
        self._symlinks: dict[Path, str] = {}

    def charge(self, name: str, size: int) -> None:
        self._bytes += size
        self._members += 1
        if not 0 <= size <= self._limits.file_bytes:
            raise ValueError(f"{name!r} is past the limit of {self._limits.file_bytes:,} bytes")
        if self._bytes > self._most_bytes:
            raise ValueError(f"it grows past {self._most_bytes:,} bytes, the limit for its size")
        if self._members > self._limits.members:
            raise ValueError(f"it has more than the limit of {self._limits.members:,} files")

    def place(self, name: str) -> Path:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"{name!r} lies outside the package")
        if not 0 < len(path.parts) <= _DEEPEST:
            raise ValueError(f"{name[:80]!r} is not a usable file name")
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        return self._root / path

    def add_file(self, name: str, content: IO[bytes]) -> None:
        path = self.place(name)
        path.unlink(missing_ok=True)
        with path.open("wb") as stream:
            shutil.copyfileobj(content, stream)

    def add_hard_link(self, name: str, target: str) -> None:
        if not self.place(target).is_file():
            raise ValueError(f"{name!r} links to {target!r}, which is not in the package")
        self.place(name).hardlink_to(self.place(target))

    def add_symlink(self, name: str, target: str) -> None:
        if not target or target.startswith("/"):
            raise ValueError(f"{name!r} links to {target!r}, outside the package")
        self._symlinks[self.place(name)] = target

    def make_symlinks(self) -> None:
        """Done last, so that nothing is ever written through a link."""
        for path, target in self._symlinks.items():
            path.symlink_to(target)
        for path, target in self._symlinks.items():
            if not Path(os.path.realpath(path)).is_relative_to(self._root):
                name = str(path.relative_to(self._root))
                raise ValueError(f"{name!r} links to {target!r}, outside the package")


class _Rationed:
    """tarfile holds a header in memory whatever length it claims, so its reads are rationed."""

    def __init__(self, stream: IO[bytes] | bz2.BZ2File) -> None:
        self._stream = stream
        self.ration = _HEADER_BYTES

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.ration -= len(data)
        if self.ration < 0:
            raise ValueError(f"a header or padding is past the limit of {_HEADER_BYTES:,} bytes")
        return data


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end, which would hide the other files."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise ValueError(str(error)) from error


def _unpack_tar(stream: IO[bytes] | bz2.BZ2File, tree: _Tree) -> None:
    source = _Rationed(stream)
    with tarfile.open(fileobj=cast(Any, source), mode="r|", tarinfo=_StrictHeader) as tar:
        while member := tar.next():
            tree.charge(member.name, member.size + member.offset_data - member.offset)
            source.ration = _HEADER_BYTES + (member.size if member.isfile() else 0)
            if member.issym():
                tree.add_symlink(member.name, member.linkname)
            elif member.islnk():
                tree.add_hard_link(member.name, member.linkname)
            elif member.isfile():
                tree.add_file(member.name, cast(IO[bytes], tar.extractfile(member)))
            elif not member.isdir():
                raise ValueError(f"{member.name!r} is a device or a pipe")
    while source.read(_HEADER_BYTES // 16):
        pass  # Checksums are at the very end.


def _unpack_conda(outer: zipfile.ZipFile, tree: _Tree) -> None:
    for part in ("info-", "pkg-"):
        found = [item for item in outer.infolist() if item.filename.startswith(part)]
        if len(found) != 1:
            raise ValueError(f"it should hold one {part}*.tar.zst, and holds {len(found)}")
        with _open(outer, found[0]) as packed:
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            _unpack_tar(reader, tree)


def _unpack_zip(outer: zipfile.ZipFile, tree: _Tree) -> None:
    files = [item for item in outer.infolist() if not item.filename.endswith("/")]
    for item in files:
        tree.charge(item.filename, item.file_size)
    for item in files:
        with _open(outer, item) as content:
            tree.add_file(installed_name(item.filename), content)


def _open(outer: zipfile.ZipFile, item: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile puts no bound on the memory that its other methods use.
    if item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or item.flag_bits & 1:
        raise ValueError(f"{item.filename!r} is encrypted or compressed in an unusual way")
    return outer.open(item)
