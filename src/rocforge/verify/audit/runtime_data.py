"""Files that no ELF header names, but that libraries open while they run."""

from collections.abc import Iterator
from pathlib import Path
from struct import Struct

from rocforge.elf.span import open_span
from rocforge.verify.audit.audit_target import AuditTarget, Kind
from rocforge.verify.audit.contents import Binary, family_of
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.formats.strings import find_text
from rocforge.verify.audit.lookups import data_folder, data_places, files_in

_SQLITE = Struct(">16sHB9xI")
_COMPILER = rb"/(?:usr|opt)/[\w./-]{0,200}clang\+\+[\w.-]{0,20}\0"
_GPU_NAMES = rb"/[^\0\n]{0,1024}?/amdgpu\.ids\0"
_ROCRAND_HEADER = "rocrand/rocrand_xorwow.h"


def check(evidence: Evidence) -> Iterator[Fault]:
    audited = evidence.audited
    for title in ("rocBLAS", "hipBLASLt"):
        for library in evidence.libraries(title.lower()):
            yield from _tensile(library, title, audited)
    for layer in evidence.layers:
        if layer.kind == "databases":
            for file in files_in(layer.path, audited):
                yield from _sqlite(layer.path / file)
    for library in evidence.libraries("miopen"):
        yield from _miopen_headers(library, audited)
        yield from _miopen_compiler(library, audited)
        yield from _miopen_databases(library, audited)
    for library in evidence.libraries("drm_amdgpu"):
        yield from _gpu_names(library, audited)


def _tensile(library: Binary, title: str, audited: AuditTarget) -> Iterator[Fault]:
    if not data_folder(library, audited) and not audited.may_come_from(library.family, "tensile"):
        place = audited.name(library.path.parent / data_places(library)[-1])
        yield error(
            library.path,
            f"{title} finds no Tensile files beside it. The first matrix product fails with "
            f'"Cannot read TensileLibrary.dat". Put them in {place}.',
        )


def _sqlite(path: Path) -> Iterator[Fault]:
    with open_span(path) as file:
        header = file.peek(0, _SQLITE.size).ljust(_SQLITE.size, b"\0")
    magic, page_size, write_version, pages = _SQLITE.unpack(header)
    if header.startswith(b"version https://git-lfs") or (
        magic == b"SQLite format 3\0" and file.size < pages * page_size
    ):
        yield error(
            path,
            "This MIOpen database is cut short, or is only Git LFS's pointer to one. "
            "Convolutions fail when MIOpen opens it. Install it again.",
            "damaged database",
        )
    elif magic == b"SQLite format 3\0" and write_version == 2:
        yield warning(
            path,
            "This MIOpen database is in SQLite's WAL mode, which needs to write beside it. In a "
            "read-only or shared environment it cannot be opened. Run `PRAGMA journal_mode=DELETE` "
            "on it before you package it.",
        )


def _miopen_headers(library: Binary, audited: AuditTarget) -> Iterator[Fault]:
    includes = (library.path.parent / up / "include" for up in ("..", "../.."))
    if any(audited.resolve(folder / _ROCRAND_HEADER) for folder in includes):
        return
    # MIOpen embeds its kernels' sources, and older dropout kernels did without rocRAND.
    is_older = find_text(library.path, b"MIOpenDropout") and not find_text(
        library.path, rb"rocrand_xorwow\.h"
    )
    if not is_older and not audited.may_come_from("rocrand"):
        yield (warning if audited.kind is Kind.LIBRARY else error)(
            library.path,
            f"MIOpen compiles kernels at run time, and include/{_ROCRAND_HEADER} is missing. "
            'Dropout and recurrent layers fail with "miopenStatusUnknownError". '
            "Ship rocRAND's headers with it.",
        )


def _miopen_compiler(library: Binary, audited: AuditTarget) -> Iterator[Fault]:
    # Our support library answers MIOpen's calls of a compiler with comgr and hiprtc.
    if {"amd_comgr", "hiprtc", "rocforge-miopen"} & set(map(family_of, library.elf.needed)):
        return
    if compiler := _absent_path(library, _COMPILER, audited):
        yield warning(
            library.path,
            f"MIOpen was built without comgr, and names {compiler} to compile its kernels. "
            "On a machine without that compiler, expect convolutions to fail with "
            '"miopenStatusUnknownError". Install it, or build MIOpen with MIOPEN_USE_COMGR=ON.',
        )


def _miopen_databases(library: Binary, audited: AuditTarget) -> Iterator[Fault]:
    folder = data_folder(library, audited)
    if not (folder and any(folder.iterdir())) and not audited.may_come_from("miopen"):
        yield warning(
            library.path,
            "MIOpen has no databases in share/miopen/db. Unless they are built into it, the "
            "first run of each convolution is slow while it searches for a kernel. "
            "Ship them if the supplier has any.",
        )


def _gpu_names(library: Binary, audited: AuditTarget) -> Iterator[Fault]:
    if path := _absent_path(library, _GPU_NAMES, audited):
        yield warning(
            library.path,
            f"libdrm looks for {path}, which is not in the {audited.kind}. On a machine without "
            'it, programs print "amdgpu.ids: No such file or directory" and GPUs lose their '
            "names. Use a libdrm that ships the file and is told where, as conda-forge's is.",
        )


def _absent_path(library: Binary, pattern: bytes, audited: AuditTarget) -> str | None:
    """A path that is compiled into the library, if it leads to nothing under audit."""
    path = find_text(library.path, pattern)
    place = audited.place(path) if path else None
    return None if place and audited.resolve(place) else path
