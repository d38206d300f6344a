"""Laying out MAGMA_HOME: the package's files, and every library that they need."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from rocforge.elf.dependencies import Library, follow_links
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.elf.relocate import relocate
from rocforge.errors import MachineError
from rocforge.export.magma_home.host_rocm import HostRocm

# A ROCm in the prefix was built for the system's, and a process can hold only one of each.
_COMPILER_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")


def bundle(
    package: Path,
    environment: Path,
    rocm_files: Sequence[str],
    rocm: HostRocm | None,
    home: Path,
    patchelf: Path,
) -> None:
    """`rocm_files` are the files of `environment` that stand in for a ROCm in the prefix."""
    for folder in ("include", "lib", "share"):
        if (package / folder).is_dir():
            shutil.copytree(package / folder, home / folder, symlinks=True)
    own = _libraries(home / "lib")
    if not own:
        raise MachineError("The package holds no library.", "Build or download it again.")
    for name in rocm_files:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(environment / name, home / name, follow_symlinks=False)

    for library in _bring(environment / "lib", home / "lib", _COMPILER_RUNTIME if rocm else ()):
        relocate(library, ["$ORIGIN"], patchelf)
    for library in own:
        library.chmod(0o755)
        run_paths = [*read_elf(library).rpath, "$ORIGIN", *(rocm.run_paths if rocm else ())]
        relocate(library, list(dict.fromkeys(run_paths)), patchelf)


def _bring(source: Path, lib: Path, left_out: Sequence[str]) -> list[Path]:
    """Copy what the libraries in `lib` link. BLAS and LAPACK are one file, and stay so."""

    def find(user: Library, chain: Sequence[str]) -> Library | None:
        soname = chain[-1]
        if "/" in soname or soname in left_out or (lib / soname).exists():
            return None
        original = (source / soname).resolve()
        return Library.read(original) if original.is_file() else None

    own = {str(path.relative_to(lib)): Library.read(path) for path in _libraries(lib)}
    copies: dict[Path, Path] = {}
    for soname, library in follow_links(own, find)[0].items():
        if library.path in copies:
            (lib / soname).symlink_to(copies[library.path].name)
        else:
            copies[library.path] = Path(shutil.copy(library.path, lib / soname))
    return list(copies.values())


def _libraries(lib: Path) -> list[Path]:
    return [path for path in lib.rglob("lib*.so*") if not path.is_symlink() and is_elf(path)]
