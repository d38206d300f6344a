"""Laying a selection out as a relocatable package, with its glibc floor lowered."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import LowerGlibc, Version, lowering_of, obstacles_in
from rocforge.elf.kernel_data import EMPTY_TENSILE_LIBRARY, copy_kernel_data, target_of
from rocforge.elf.linkage import is_elf, read_elf, run_paths_to
from rocforge.elf.offload import write_compressed_code
from rocforge.elf.prune import Prune
from rocforge.elf.relocate import Relocate
from rocforge.elf.rewrite import ElfStep, rewrite
from rocforge.errors import MachineError
from rocforge.repack.selection import Library, RepackSpec, Selection, private_sonames

_EXPERIMENTAL = re.compile(r"TensileLibrary_\w+_Experimental(Grid|DTree)_")


def find_patchelf() -> Path:
    if not (patchelf := shutil.which("patchelf")):
        raise MachineError("patchelf is missing.", "Add it to the recipe's build requirements.")
    return Path(patchelf)


def assemble(
    selection: Selection,
    spec: RepackSpec,
    prefix: Path,
    gpus: Sequence[GpuTarget] | None,
    patchelf: Path,
) -> None:
    """Copy `selection` into `prefix`, keeping only the code of `gpus`, or all of it for None."""
    lib = prefix / "lib"
    private = lib / "rocforge" / spec.component
    # Ours come first: conda-forge may have the same soname in an older version.
    searched = [private, lib] if selection.private else [lib]
    sonames = private_sonames(selection)
    brought = {sonames[name]: library for name, library in selection.private.items()}
    pruning = [Prune(gpus, spec.compress_gpu_code)] if gpus else []
    places = ((selection.libraries, lib), (brought, private), (selection.programs, prefix / "bin"))
    for libraries, folder in places:
        for soname, library in libraries.items():
            run_paths = run_paths_to(searched, folder / soname)
            _place(library, folder / soname, [*pruning, Relocate(run_paths, patchelf, sonames)])
    for soname in selection.libraries:
        for_linkers = soname.partition(".so")[0] + ".so"
        if for_linkers != soname:
            (lib / for_linkers).symlink_to(soname)

    for name, path in selection.headers.items():
        _copy(path, prefix / "include" / name)
    for destination, folder in selection.data.items():
        copy_kernel_data(folder, prefix / destination, gpus, partial(_copy_kernel_file, spec))


def _copy_kernel_file(spec: RepackSpec, source: Path, destination: Path) -> None:
    target = target_of(source.name)
    if not spec.experimental_kernels and _EXPERIMENTAL.match(source.name):
        # Tensile's index names this file, and Tensile crashes if it asks for one that is missing.
        # An empty library sends it on to the usual kernels.
        if source.suffix == ".dat":
            destination.write_bytes(EMPTY_TENSILE_LIBRARY)
    elif spec.compress_gpu_code and target and source.suffix == ".hsaco" and is_elf(source):
        with destination.open("wb") as output:
            write_compressed_code(source.read_bytes(), target, output)
    else:
        shutil.copy(source, destination)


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


def lower_prefix(prefix: Path, floor: Version) -> list[str]:
    """Lower each new file as far as it goes, and describe those that stay above `floor`."""
    binaries = list(host_binaries(new_files(prefix)))
    for path in binaries:
        (to_lib,) = run_paths_to([prefix / "lib"], path)
        rewrite(path, [LowerGlibc(floor, to_lib)])
    return obstacles_in({path.name: lowering_of(path, floor) for path in binaries})


def host_binaries(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the libraries and programs that are linked dynamically, and no GPU's code objects."""
    for path in sorted(paths):
        if not path.is_symlink() and is_elf(path):
            elf = read_elf(path)
            if elf.needed and elf.machine == "x86_64":
                yield path


def new_files(prefix: Path) -> set[Path]:
    """Return the paths that belong to none of the host environment's packages."""
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    installed = {prefix / name for record in records for name in record.get("files", ())}
    return set(prefix.rglob("*")) - installed
