"""A ROCm that is already in the prefix. PyTorch will link that one, so MAGMA must too."""

import os
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.loading import load_catalog
from rocforge.elf.repack.selection import Tree
from rocforge.errors import InputError
from rocforge.pipeline.package_info import PackageInfo
from rocforge.suppliers.detect import version_of

_LINKED = ("libamdhip64.so*", "libhipblas.so*", "libhipsparse.so*")
_INCLUDED = ("hip", "hipblas*", "hipsparse*")


@dataclass(frozen=True)
class HostRocm:
    root: Path
    library_dirs: tuple[Path, ...]
    include_dirs: tuple[Path, ...]

    @property
    def run_paths(self) -> list[str]:
        """As seen from PREFIX/magma/lib, so that the prefix can be moved as a whole."""
        origin = self.root / "magma/lib"
        return [f"$ORIGIN/{os.path.relpath(folder, origin)}" for folder in self.library_dirs]

    @property
    def flags(self) -> list[str]:
        flags = [f"-I{folder}" for folder in self.include_dirs]
        for folder in self.library_dirs:
            flags += [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", str(folder)]
        return flags


def rocm_in(prefix: Path, package: PackageInfo) -> HostRocm | None:
    installed, wanted = version_of(prefix), package.subject.rocm
    if not installed:
        return None
    if installed != wanted:
        raise InputError(
            f"{prefix} holds ROCm {installed.release}, and the package is for {wanted.release}.",
            f"Use magma-rocm{installed.release}.",
        )
    any_layout = load_catalog().options_of_every_rule

    def folders_with(patterns: tuple[str, ...], fact: str) -> tuple[Path, ...]:
        places = [place for place in any_layout[fact] if not place.startswith("magma/")]
        found = (path.parent for p in patterns for _, path in Tree(prefix).glob(places, p))
        older_install = prefix / "magma"
        return tuple(dict.fromkeys(path for path in found if older_install not in path.parents))

    return HostRocm(
        prefix, folders_with(_LINKED, "library_dirs"), folders_with(_INCLUDED, "include_dirs")
    )
