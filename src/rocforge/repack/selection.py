"""Finding a component's files, and the libraries that must come with them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath
from typing import Self

from rocforge.catalog.version import RocmVersion
from rocforge.elf.glibc import is_glibc
from rocforge.elf.linkage import Elf, expand_origin, is_elf, read_elf
from rocforge.errors import MachineError

_VERSION_FILES = (".info/version", ".info/version-dev", ".info/version-libs")
# HIP's version is the last resort. It has ROCm's major and minor, but its patch is a build number.
_VERSION_HEADERS = (
    ("include/rocm-core/rocm_version.h", "ROCM"),
    ("include/rocm_version.h", "ROCM"),
    ("include/hip/hip_version.h", "HIP"),
    ("hip/include/hip/hip_version.h", "HIP"),
)

_LICENCE_DIRS = ("share/doc", "*/share/doc", ".", "/usr/share/doc", "/usr/share/licenses")
_LICENCE_FILES = ("copyright", "licen[cs]e*", "copying*", "notice*")
_MARK = "-rocforge"


@dataclass(frozen=True)
class RepackSpec:
    """What a recipe asks to have repackaged: its repack.json."""

    component: str
    libraries: Sequence[str]
    optional: Sequence[str]
    headers: Sequence[str]
    data: Mapping[str, Sequence[str]]
    licences: Sequence[str]
    library_dirs: Sequence[str]
    include_dirs: Sequence[str]
    system_dirs: Sequence[str]
    external: Sequence[str]
    """Patterns of the sonames that other packages provide."""
    private: Mapping[str, str]
    """Patterns of the sonames to bring along, each with the folders that hold its licence."""
    compress_gpu_code: bool = False
    experimental_kernels: bool = True
    programs: Sequence[str] = ()

    def to_json(self) -> str:
        """This text is hashed into a package's name, so what few packages use is left out."""
        fields = {name: value for name, value in vars(self).items() if value or name != "programs"}
        return json.dumps(fields, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


@dataclass(frozen=True)
class Library:
    path: Path
    elf: Elf

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_elf(path))


Finder = Callable[[Library, Sequence[str]], Library | None]
"""Takes a library and the chain of sonames that ends in one which it links. Returns that one, or
None if something else will provide it."""


def follow_links(
    libraries: Mapping[str, Library], find: Finder
) -> tuple[dict[str, Library], frozenset[str]]:
    """Return what `libraries` need besides glibc and each other, directly or not.

    First come those that `find` found, by the names under which they are linked, and then the
    sonames that it left to others.
    """
    found: dict[str, Library] = {}
    left = set()
    waiting = [([name], library) for name, library in libraries.items()]
    while waiting:
        chain, user = waiting.pop()
        for soname in user.elf.needed:
            if is_glibc(soname) or soname in libraries or soname in found:
                continue
            if library := find(user, [*chain, soname]):
                found[soname] = library
                waiting.append(([*chain, soname], library))
            else:
                left.add(soname)
    return dict(sorted(found.items())), frozenset(left)


class NotInstalledError(MachineError):
    """The ROCm does not have the component at all."""


@dataclass(frozen=True)
class Tree:
    """An installed ROCm, which may lie inside a build root that this process has not entered."""

    rocm_path: PurePath
    root: Path = Path("/")
    resolve: Callable[[PurePath], Path] = lambda path: Path(os.path.realpath(path))
    """From a path as the ROCm sees it to the real file as this process does."""

    def inside(self, path: Path) -> PurePath:
        return PurePath("/", path.relative_to(self.root))

    def version(self) -> RocmVersion | None:
        """Read which ROCm this is. Build scripts ask here too, through `repack require`."""
        for name in _VERSION_FILES:
            if found := re.match(r"\s*(\d{1,3})\.(\d{1,3})(?:\.(\d{1,6}))?", self._head(name)):
                major, minor, patch = found.groups()
                return RocmVersion(int(major), int(minor), int(patch) if patch else None)
        for name, macro in _VERSION_HEADERS:
            pattern = rf"(?m)^\s*#\s*define\s+{macro}_VERSION_(\w+)\s+(\d{{1,9}})\b"
            parts = {part: int(number) for part, number in re.findall(pattern, self._head(name))}
            if "MAJOR" in parts and "MINOR" in parts:
                patch = parts.get("PATCH") if macro == "ROCM" else None
                return RocmVersion(parts["MAJOR"], parts["MINOR"], patch)
        return None

    def _head(self, name: str) -> str:
        with suppress(OSError):
            if (file := self.resolve(self.rocm_path / name)).is_file():
                with file.open(errors="replace") as stream:
                    return stream.read(2**16)
        return ""

    def glob(self, folders: Iterable[str], pattern: str) -> Iterator[tuple[str, Path]]:
        """Yield the names and real paths of what matches, in the order of `folders`."""
        for folder in folders:
            for match in self._expand(self.rocm_path / folder / pattern):
                if (real := self.resolve(match)).exists():
                    yield match.name, real

    def _expand(self, pattern: PurePath) -> list[PurePath]:
        literal = self.rocm_path if pattern.is_relative_to(self.rocm_path) else PurePath("/")
        found = [literal]
        for part in pattern.relative_to(literal).parts:
            found = [path / name for path in found for name in self._names(path, part)]
        return found

    def _names(self, folder: PurePath, pattern: str) -> list[str]:
        if not any(wildcard in pattern for wildcard in "*?["):
            return [pattern]
        real = self.resolve(folder)
        names = (path.name for path in real.iterdir()) if real.is_dir() else ()
        return sorted(name for name in names if fnmatchcase(name, pattern))


@dataclass(frozen=True)
class Selection:
    libraries: Mapping[str, Library]
    """By soname."""
    private: Mapping[str, Library]
    """By the name under which each is linked. One file may go by several."""
    external: frozenset[str]
    headers: Mapping[str, Path]
    data: Mapping[str, Path]
    licences: Mapping[str, Path]
    programs: Mapping[str, Library]


def select(spec: RepackSpec, tree: Tree) -> Selection:
    libraries = {}
    for name in (*spec.libraries, *spec.optional):
        library = _find(tree, spec.library_dirs, name, f"{name}.[0-9]*")
        if library:
            libraries[library.elf.soname or name] = library
        elif name in spec.libraries:
            raise NotInstalledError(
                f"{name} is not in {tree.rocm_path} (looked in {', '.join(spec.library_dirs)}).",
                f"Install ROCm's {spec.component}.",
            )
    programs = {name: found for name in spec.programs if (found := _find(tree, ["bin"], name))}
    private, external = follow_links(libraries | programs, partial(_find_private, spec, tree))
    licences = [*spec.licences]
    licences += [
        folder for name in private for folder in (licence_folders(spec, name) or "").split()
    ]
    beside = [str(tree.inside(library.path.parent)) for library in libraries.values()][:1]
    return Selection(
        libraries=libraries,
        private=private,
        external=external,
        headers=dict(reversed([m for p in spec.headers for m in tree.glob(spec.include_dirs, p)])),
        data=dict(_data(spec, tree, beside or ["lib"])),
        licences=dict(licences_in(tree, licences)),
        programs=programs,
    )


def rule_to_add(name: str, reason: str, *settings: str) -> str:
    """Return the advice to add a rule, with the rule written out."""
    lines = ["[[rule]]", f"name = {json.dumps(name)}", f"reason = {json.dumps(reason)}", *settings]
    return "\n    ".join(["Add this to the file that ROCFORGE_RULES names:", *lines])


def _find(tree: Tree, folders: Iterable[str], *patterns: str) -> Library | None:
    matches = (path for folder in folders for p in patterns for _, path in tree.glob([folder], p))
    return next((Library.read(path) for path in matches if is_elf(path)), None)


def _find_private(
    spec: RepackSpec, tree: Tree, user: Library, chain: Sequence[str]
) -> Library | None:
    """Find a linked library to bring along. Return None if another package provides it."""
    soname = chain[-1]
    if any(fnmatchcase(soname, pattern) for pattern in spec.external):
        return None
    if licence_folders(spec, soname) is None:
        name, key = soname.partition(".so")[0], json.dumps(soname)
        raise MachineError(
            f"No rule says where {soname} comes from ({' -> '.join(chain)}).",
            rule_to_add(
                f"ship-{name}",
                f"{chain[-2]} links it.",
                f"set.private = {{ {key} = {json.dumps(f'{name}*')} }}  # its folder in share/doc",
                f'# Or, if conda-forge has it: set.from_conda = {{ {key} = "PACKAGE" }}',
            ),
        )
    origin = tree.inside(user.path.parent)
    run_path = [expand_origin(entry, origin) for entry in user.elf.runpath or user.elf.rpath]
    library = _find(tree, [*run_path, *spec.library_dirs, *spec.system_dirs], soname)
    if not library:
        raise MachineError(
            f"{soname} is not installed ({' -> '.join(chain)}).",
            "Install the system package that has it.",
        )
    return library


def licence_folders(spec: RepackSpec, soname: str) -> str | None:
    """Return None for a library that no rule allows to be brought along."""
    return next((v for pattern, v in spec.private.items() if fnmatchcase(soname, pattern)), None)


def _data(spec: RepackSpec, tree: Tree, beside: list[str]) -> Iterator[tuple[str, Path]]:
    for destination, patterns in spec.data.items():
        folders = (path for p in patterns for _, path in tree.glob(beside, p) if path.is_dir())
        if folder := next(folders, None):
            yield destination, folder


def licences_in(tree: Tree, patterns: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yield the licence texts in the folders of documents that match `patterns`."""
    # The system's folders may describe another ROCm, so the first place that has any wins.
    for pattern in patterns:
        for place in _LICENCE_DIRS:
            found = [
                (f"{owner}/{name}", path)
                for owner, folder in tree.glob([place], pattern)
                for name, path in tree.glob([str(tree.inside(folder))], "*")
                if path.is_file() and is_licence_name(name)
            ]
            yield from found
            if found:
                break


def is_licence_name(name: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in _LICENCE_FILES)


def shipped_as(soname: str) -> str:
    """LLVM's soname does not fix its symbols: conda-forge's build has fewer targets than Debian's.

    Under one soname, ld would take the copy in lib/, and the loader whichever was loaded first.
    """
    if soname.startswith("libLLVM") and _MARK not in soname:
        return soname.replace(".so", f"{_MARK}.so", 1)
    return soname


def private_sonames(selection: Selection) -> dict[str, str]:
    """Map each name of each private library, its own soname too, to the one that it is given."""
    return {
        known_as: shipped_as(library.elf.soname or name)
        for name, library in selection.private.items()
        for known_as in (name, library.elf.soname or name)
    }
