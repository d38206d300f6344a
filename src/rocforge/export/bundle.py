"""libtorch with all that it needs, taken out of a conda environment by the code that filled it."""

import contextlib
import io
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import Component
from rocforge.elf.relocate import relocate
from rocforge.elf.repack.assemble import assemble
from rocforge.elf.repack.selection import Selection, Tree, select
from rocforge.elf.repack.sonames import private_sonames
from rocforge.elf.repack.spec import RepackSpec
from rocforge.resolve.request import TargetSet

# A process holds one copy of each, and the first to be loaded must be new enough for every library.
FROM_THE_SYSTEM = ("libstdc++.so.6", "libgcc_s.so.1")
PRIVATE = "lib/rocforge/pytorch"


@dataclass(frozen=True)
class Package:
    name: str
    sha256: str
    files: Sequence[str]


@dataclass(frozen=True)
class Bundle:
    prefix: Path
    """The conda environment that it is taken from."""
    packages: Mapping[str, Package]
    """Those of the environment that give it a file."""
    selection: Selection

    @classmethod
    def of(cls, prefix: Path, installed: Iterable[Package], users: Sequence[Path] = ()) -> "Bundle":
        """`users` are binaries that are laid out by the caller, and whose needs come along."""
        selection = _closure(prefix, users)
        taken = {lib.path for lib in (*selection.libraries.values(), *selection.private.values())}
        names = {str(path.relative_to(prefix)) for path in taken}
        packages = {p.name: p for p in installed if not names.isdisjoint(p.files)}
        libraries = {
            name: lib for name, lib in selection.libraries.items() if lib.path not in users
        }
        return cls(prefix, packages, replace(selection, libraries=libraries))

    def lay_out(self, folder: Path, targets: TargetSet, patchelf: Path) -> None:
        """As in a conda prefix, since ROCm's libraries find their data from where they lie."""
        with contextlib.redirect_stdout(io.StringIO()):
            assemble(self.selection, "pytorch", folder, targets or None, patchelf)
        _drop_links(folder)
        for name in self.packages["libtorch"].files:
            if not name.startswith("lib/"):
                copy(self.prefix / name, folder / name)

    def link(self, binary: Path, run_paths: Sequence[str], patchelf: Path) -> None:
        """Point one of the `users` at the libraries, by the names that they have in the bundle."""
        relocate(binary, run_paths, patchelf, renamed=private_sonames(self.selection))


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def _closure(prefix: Path, users: Sequence[Path]) -> Selection:
    """Grow the list until it names each library of the table that is linked or opened."""
    components = load_catalog().components.values()
    wanted = set(load_catalog().components["pytorch"].libraries)
    while True:
        reached = [part for part in components if wanted & {*part.libraries, *part.optional}]
        selection = select(_order(reached, wanted, users), Tree(prefix))
        found = {
            name
            for part in components
            for name in (*part.libraries, *part.optional)
            if any(fnmatchcase(soname, f"{name}*") for soname in selection.private)
        }
        found.update(name for part in reached for name in part.opens)
        if found <= wanted:
            return selection
        wanted |= found


def _order(
    components: Sequence[Component], libraries: set[str], users: Sequence[Path]
) -> RepackSpec:
    return RepackSpec(
        component="pytorch",
        libraries=[*load_catalog().components["pytorch"].libraries, *map(str, users)],
        # A release that lacks a library does not open it.
        optional=sorted(libraries),
        headers=[pattern for part in components for pattern in part.headers],
        data={folder: [f"../{folder}"] for part in components for folder in part.data},
        licences=[],
        library_dirs=["lib"],
        include_dirs=["include"],
        system_dirs=[],
        external=FROM_THE_SYSTEM,
        private={"*": ""},
    )


def _drop_links(folder: Path) -> None:
    """A zip holds none. Those for linkers go, and those among kernel data become copies."""
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        original = link.resolve()
        link.unlink()
        if link.parent != folder / "lib":
            (shutil.copytree if original.is_dir() else shutil.copy)(original, link)
