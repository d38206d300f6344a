"""Laying a selection out as a relocatable package."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.dependencies import Library
from rocforge.elf.kernel_data import copy_kernel_data
from rocforge.elf.prune import Prune
from rocforge.elf.relocate import Relocate
from rocforge.elf.repack.selection import Selection
from rocforge.elf.repack.sonames import private_sonames
from rocforge.elf.rewrite import ElfStep, rewrite


def assemble(
    selection: Selection,
    component: str,
    prefix: Path,
    gpus: Sequence[GpuTarget] | None,
    patchelf: Path,
) -> None:
    """Copy `selection` into `prefix`, keeping only the code of `gpus`, or all of it for None."""
    lib = prefix / "lib"
    private = lib / "rocforge" / component
    # Ours come first: conda-forge may have the same soname in an older version.
    own = [f"$ORIGIN/{private.relative_to(lib)}", "$ORIGIN"] if selection.private else ["$ORIGIN"]
    sonames = private_sonames(selection)
    brought = {sonames[name]: library for name, library in selection.private.items()}
    pruning = [Prune(gpus)] if gpus else []
    for libraries, folder, run_paths in (
        (selection.libraries, lib, own),
        (brought, private, ["$ORIGIN", "$ORIGIN/../.."]),
    ):
        for soname, library in libraries.items():
            _place(library, folder / soname, [*pruning, Relocate(run_paths, patchelf, sonames)])
    for soname in selection.libraries:
        for_linkers = soname.partition(".so")[0] + ".so"
        if for_linkers != soname:
            (lib / for_linkers).symlink_to(soname)

    for name, path in selection.headers.items():
        _copy(path, prefix / "include" / name)
    for destination, folder in selection.data.items():
        copy_kernel_data(folder, prefix / destination, gpus)


def _place(library: Library, destination: Path, steps: Sequence[ElfStep]) -> None:
    rewrite(library.path, steps, destination)
    destination.chmod(0o755)
    before, after = (path.stat().st_size / 1e6 for path in (library.path, destination))
    print(f"{destination.name}: {before:.1f} MB -> {after:.1f} MB", flush=True)


def _copy(source: Path, destination: Path) -> None:
    """Links are followed: ROCm's point all over its tree."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        for child in source.iterdir():
            if child.exists() and not source.resolve().is_relative_to(child.resolve()):
                _copy(child, destination / child.name)
    else:
        shutil.copyfile(source, destination)
