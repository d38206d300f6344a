"""What is being audited, and the surroundings that it may rely on."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path, PurePath

from rocforge.elf.linkage import is_elf
from rocforge.errors import InputError
from rocforge.roots.sandbox import resolve_in
from rocforge.system import archives
from rocforge.verify.audit import metadata
from rocforge.verify.audit.metadata import Declared

_SYSTEM_PART = re.compile(
    r"(?:\.|usr|usr/local)$|(?:usr/(?:local/)?)?(?:lib|lib64|bin)(?:/|$)|opt/(?:rocm|amdgpu)"
)


class Kind(StrEnum):
    ENVIRONMENT = "environment"
    PACKAGE = "package"
    WHEEL = "wheel"
    SYSTEM = "system"
    FOLDER = "folder"
    LIBRARY = "library"
    """One file that is part of none of the others."""


@dataclass(frozen=True)
class AuditTarget:
    kind: Kind
    root: Path
    """Nothing outside this folder counts."""
    start: Path
    """The file or folder that was asked about: the root, or something in it."""
    declared: Declared = field(default_factory=Declared)
    _real_folders: dict[Path, Path | None] = field(default_factory=dict, repr=False)

    @property
    def is_conda(self) -> bool:
        return self.kind in (Kind.ENVIRONMENT, Kind.PACKAGE)

    @property
    def may_hold_packages(self) -> bool:
        """Whether archives in it are what the user asks about, and not a cache or a tool's data."""
        is_subfolder = self.kind is Kind.ENVIRONMENT and self.start != self.root
        return self.kind is Kind.FOLDER or is_subfolder

    def name(self, path: Path) -> str:
        """How findings name a path: from the audited folder, or from the audited file's."""
        return os.path.relpath(path, self.start if self.start.is_dir() else self.start.parent)

    def inside(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def place(self, absolute: str) -> Path | None:
        """Where in the root an absolute path from a binary leads, if it does."""
        for prefix in ("/",) if self.kind is Kind.SYSTEM else self.declared.prefixes:
            if PurePath(absolute).is_relative_to(prefix):
                return self.root / PurePath(absolute).relative_to(prefix)
        return None

    def resolve(self, path: Path) -> Path | None:
        """Follow links to something that exists inside the root."""
        if (parent := path.parent) not in self._real_folders:
            self._real_folders[parent] = self._follow(parent)
        # A kernel folder has thousands of files, and few of them are links.
        if (folder := self._real_folders[parent]) and path.name != "..":
            with suppress(OSError, ValueError):
                if not stat.S_ISLNK((real := folder / path.name).lstat().st_mode):
                    return real
        return self._follow(path)

    def _follow(self, path: Path) -> Path | None:
        try:
            if self.kind is Kind.SYSTEM:
                real = resolve_in(self.root, path.relative_to(self.root))
            else:
                real = Path(os.path.realpath(path))
            return real if real.is_relative_to(self.root) and real.exists() else None
        except (OSError, ValueError):
            return None

    def may_come_from(self, *words: str) -> bool:
        """Whether a dependency, which is not here to look at, is named for one of these."""
        return any(word in name for name in self.declared.dependencies for word in words)


@contextmanager
def opened(path: Path, scratch: Path | None) -> Iterator[AuditTarget]:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Check the path.")
    if path.is_file() and path.name.endswith(archives.SUFFIXES):
        with tempfile.TemporaryDirectory(prefix="audit-", dir=scratch) as name:
            root = Path(name).resolve()
            archives.unpack(path, root)
            if path.suffix == ".whl":
                yield AuditTarget(Kind.WHEEL, root, root, metadata.of_wheel(root))
            else:
                yield AuditTarget(Kind.PACKAGE, root, root, metadata.of_package(root))
    elif path.is_dir() or (path.is_file() and is_elf(path)):
        yield _in_place(path.resolve())
    else:
        raise InputError(
            f"{path} is not a library, a folder, a conda package or a wheel.",
            "Give an ELF file, a folder, or a file that ends in .conda, .tar.bz2 or .whl.",
        )


def _in_place(start: Path) -> AuditTarget:
    folder = start if start.is_dir() else start.parent
    for root in (folder, *folder.parents):
        if (root / "info/index.json").is_file():
            return AuditTarget(Kind.PACKAGE, root, start, metadata.of_package(root))
        if (root / "conda-meta").is_dir():
            return AuditTarget(Kind.ENVIRONMENT, root, start, metadata.of_environment(root))
        if _is_system(root, str(start.relative_to(root))):
            return AuditTarget(Kind.SYSTEM, root, start)
    # Libraries look for their data in ../share and ../include.
    root = folder.parent if folder.name in ("lib", "lib64") else folder
    return AuditTarget(Kind.FOLDER if start.is_dir() else Kind.LIBRARY, root, start)


def _is_system(root: Path, inside: str) -> bool:
    """Whether `root` is an operating system's, and `inside` is somewhere it keeps libraries."""
    libc = ("usr/lib/*-linux-gnu", "lib/*-linux-gnu", "usr/lib64", "usr/lib")
    has_libc = (any(root.glob(f"{folder}/libc.so.6")) for folder in libc)
    return bool(_SYSTEM_PART.match(inside)) and (root / "usr").is_dir() and any(has_libc)
