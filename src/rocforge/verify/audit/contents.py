"""The files of a subject. Each binary is read once, however many checks ask about it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rocforge.elf.linkage import Elf, is_elf, read_elf
from rocforge.errors import InputError
from rocforge.verify.audit.subject import AuditTarget, Kind

MOST_FILES = 2_000_000
MOST_NEEDS = 500
"""Of libraries, and of run paths: the work grows with their product."""
_CHUNK = 4 * 2**20
_LONGEST_MATCH = 4096
_HOSTS = ("x86_64", "aarch64", "ppc64")
_NEVER_LOADED = (".co", ".hsaco", ".debug", ".py", ".pyc", ".h", ".hpp")
# Other environments, package caches and a compiler's sysroot are never loaded from here.
_NOT_PART = {
    Kind.ENVIRONMENT: re.compile(r"pkgs|envs|conda-bld|conda-meta|[^/]+/sysroot"),
    Kind.PACKAGE: re.compile(r"info|[^/]+/sysroot"),
    Kind.SYSTEM: re.compile(r"dev|home|mnt|proc|root|run|sys|tmp|var|usr/lib/debug"),
}
_DATABASE = re.compile(r"gfx[0-9a-f_]+(?:\.\w+)*\.[fk]?db(?:\.txt|\.bz2)?")
_LIBRARY = re.compile(r"lib(.+?)(?:-[0-9a-f]{8})*\.so(?:\.|$)")


@dataclass(frozen=True, eq=False)
class Binary:
    """A program or shared library for the CPU."""

    path: Path
    elf: Elf

    @property
    def family(self) -> str:
        """`rocblas` for librocblas.so.4.4, and for the librocblas-1a2b3c4d.so of a wheel."""
        return family_of(self.elf.soname or self.path.name)

    @property
    def is_library(self) -> bool:
        is_program = self.elf.interpreter and not self.elf.soname
        return self.elf.kind == "shared" and self.elf.is_dynamic and not is_program


def family_of(file_name: str) -> str:
    match = _LIBRARY.match(file_name[:255])
    return match[1].lower() if match else ""


class Contents:
    def __init__(self, subject: AuditTarget) -> None:
        self.subject = subject
        self.damaged: dict[Path, str] = {}
        """Files that should be binaries and cannot be read, with the reason."""
        self._read: dict[Path, Binary | None] = {}
        self.libraries: dict[str, list[Path]] = {}
        """Everything named like a shared library, links included."""
        self.kernel_folders: set[Path] = set()
        self.database_folders: set[Path] = set()
        self.binaries: list[Binary] = []
        if subject.start.is_dir():
            for folder, entry in self._walk():
                self._sort(folder, entry)
        elif binary := self.binary(subject.start):
            self.binaries.append(binary)

    def binary(self, real: Path) -> Binary | None:
        if real not in self._read:
            self._read[real] = None
            try:
                if is_elf(real) and self._is_for_the_host(real, elf := read_elf(real)):
                    if max(map(len, (elf.needed, elf.rpath, elf.runpath))) > MOST_NEEDS:
                        raise InputError(
                            f"It is past the limit of {MOST_NEEDS} needs or run paths."
                        )
                    self._read[real] = Binary(real, elf)
            except InputError as error:
                self.damaged[real] = reason(error, real)
            except OSError as error:
                self.damaged[real] = f"It cannot be read: {error.strerror}."
        return self._read[real]

    def _is_for_the_host(self, path: Path, elf: Elf) -> bool:
        if elf.machine in _HOSTS:
            return elf.kind in ("shared", "executable") or path == self.subject.start
        if path == self.subject.start:
            raise InputError(f"It is made for {elf.machine}, not for a CPU that ROCm runs on.")
        return False

    def _sort(self, folder: Path, entry: os.DirEntry[str]) -> None:
        name = entry.name
        if ".so" in name:
            self.libraries.setdefault(name, []).append(folder / name)
        if name.startswith(("TensileLibrary", "Kernels.so-")):
            self.kernel_folders.add(self._above_targets(folder))
        elif _DATABASE.fullmatch(name):
            self.database_folders.add(folder)
        elif entry.is_symlink() or name.endswith(_NEVER_LOADED):
            return
        elif binary := self.binary(folder / name):
            self.binaries.append(binary)
        elif family_of(name) and entry.is_file() and entry.stat().st_size == 0:
            self.damaged[folder / name] = "It is empty."

    def _above_targets(self, folder: Path) -> Path:
        """Newer releases give each GPU a subfolder."""
        is_for_one_gpu = folder.name.startswith("gfx") and folder != self.subject.start
        return folder.parent if is_for_one_gpu else folder

    def _walk(self) -> Iterator[tuple[Path, os.DirEntry[str]]]:
        root, start = self.subject.root, self.subject.start
        skipped = _NOT_PART.get(self.subject.kind)
        pending, count = [start], 0
        while pending:
            folder = pending.pop()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self.damaged[folder] = f"It cannot be read: {error.strerror}."
                continue
            if (count := count + len(entries)) > MOST_FILES:
                raise InputError(
                    f"{start} holds more than the limit of {MOST_FILES:,} files.",
                    "Audit one environment or folder of libraries at a time.",
                )
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield folder, entry
                elif not (skipped and skipped.fullmatch(os.path.relpath(entry, root))):
                    pending.append(folder / entry.name)


def reason(error: InputError, path: Path) -> str:
    """What a reader said, without a path that may be a temporary one."""
    return error.cause.replace(str(path), path.name)


def find_text(path: Path, pattern: bytes) -> str | None:
    """The first match in a file of any size. Begin the pattern with a literal, for speed."""
    search = re.compile(pattern).search
    with path.open("rb") as stream:
        window = b""
        while chunk := stream.read(_CHUNK):
            window = window[-_LONGEST_MATCH:] + chunk
            if match := search(window):
                return os.fsdecode(match[0].strip(b"\0"))
    return None
