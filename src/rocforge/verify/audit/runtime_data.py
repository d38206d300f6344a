"""Files that no ELF header names, but that libraries open while they run."""

import re
from collections.abc import Iterator
from pathlib import Path

from rocforge.verify.audit.contents import Binary, family_of, find_text
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.lookups import data_folder, files_in
from rocforge.verify.audit.subject import AuditTarget, Kind

# The two halves of a lazily loaded kernel share a name. Fallbacks share one description.
_HALF = re.compile(
    r"(?:.*/)?(TensileLibrary_(?!lazy_|gfx).+?(?:_fallback|_gfx\w+))(?:_gfx\w+)?(?:-[\w+-]+)?"
    r"\.(?:(co|hsaco)|dat|yaml)(?:\.\w+)?"
)
_COMPILER = rb"/(?:usr|opt)/[\w./-]{0,200}clang\+\+[\w.-]{0,20}\0"
_GPU_NAMES = rb"/[^\0\n]{0,1024}?/amdgpu\.ids\0"
_ROCRAND_HEADER = "rocrand/rocrand_xorwow.h"


def check(evidence: Evidence) -> Iterator[Fault]:
    subject = evidence.subject
    for title in ("rocBLAS", "hipBLASLt"):
        for library in evidence.libraries(title.lower()):
            yield from _tensile(library, title, subject)
    for layer in evidence.layers:
        if layer.kind == "kernels":
            yield from _halves(layer.path, subject)
    for library in evidence.libraries("miopen"):
        yield from _miopen_headers(library, subject)
        yield from _miopen_compiler(library, subject)
        yield from _miopen_databases(library, subject)
    for library in evidence.libraries("drm_amdgpu"):
        yield from _gpu_names(library, subject)


def _tensile(library: Binary, title: str, subject: AuditTarget) -> Iterator[Fault]:
    if not data_folder(library, subject) and not subject.may_come_from(library.family, "tensile"):
        place = subject.name(library.path.parent / library.family / "library")
        yield error(
            library.path,
            f"{title} finds no Tensile files beside it. The first matrix product fails with "
            f'"Cannot read TensileLibrary.dat". Put them in {place}.',
        )


def _halves(folder: Path, subject: AuditTarget) -> Iterator[Fault]:
    halves = list(filter(None, map(_HALF.fullmatch, files_in(folder, subject))))
    code = {half[1] for half in halves if half[2]}
    descriptions = {half[1] for half in halves if not half[2]}
    # Pruning to a GPU that needs no fallbacks leaves their descriptions behind, harmlessly.
    unused = {name for name in descriptions - code if name.endswith("_fallback")}
    if alone := sorted((code ^ descriptions) - unused):
        yield warning(
            folder,
            f"A description (.dat) or its code (.co, .hsaco) is missing for {alone[0]}"
            f"{f' and {len(alone) - 1} more' if alone[1:] else ''}. Matrix products of those "
            "types fail. Copy the files again, with those that belong to no one GPU.",
        )


def _miopen_headers(library: Binary, subject: AuditTarget) -> Iterator[Fault]:
    includes = (library.path.parent / up / "include" for up in ("..", "../.."))
    if any(subject.resolve(folder / _ROCRAND_HEADER) for folder in includes):
        return
    # MIOpen embeds its kernels' sources, and older dropout kernels did without rocRAND.
    is_older = find_text(library.path, b"MIOpenDropout") and not find_text(
        library.path, rb"rocrand_xorwow\.h"
    )
    if not is_older and not subject.may_come_from("rocrand"):
        yield (warning if subject.kind is Kind.LIBRARY else error)(
            library.path,
            f"MIOpen compiles kernels at run time, and include/{_ROCRAND_HEADER} is missing. "
            'Dropout and recurrent layers fail with "miopenStatusUnknownError". '
            "Ship rocRAND's headers with it.",
        )


def _miopen_compiler(library: Binary, subject: AuditTarget) -> Iterator[Fault]:
    if {"amd_comgr", "hiprtc"} & set(map(family_of, library.elf.needed)):
        return
    if compiler := _absent_path(library, _COMPILER, subject):
        yield warning(
            library.path,
            f"MIOpen was built without comgr, and names {compiler} to compile its kernels. "
            "On a machine without that compiler, expect convolutions to fail with "
            '"miopenStatusUnknownError". Install it, or build MIOpen with MIOPEN_USE_COMGR=ON.',
        )


def _miopen_databases(library: Binary, subject: AuditTarget) -> Iterator[Fault]:
    folder = data_folder(library, subject)
    if not (folder and any(folder.iterdir())) and not subject.may_come_from("miopen"):
        yield warning(
            library.path,
            "MIOpen has no databases in share/miopen/db. Unless they are built into it, the "
            "first run of each convolution is slow while it searches for a kernel. "
            "Ship them if the supplier has any.",
        )


def _gpu_names(library: Binary, subject: AuditTarget) -> Iterator[Fault]:
    if path := _absent_path(library, _GPU_NAMES, subject):
        yield warning(
            library.path,
            f"libdrm looks for {path}, which is not in the {subject.kind}. On a machine without "
            'it, programs print "amdgpu.ids: No such file or directory" and GPUs lose their '
            "names. Use a libdrm that ships the file and is told where, as conda-forge's is.",
        )


def _absent_path(library: Binary, pattern: bytes, subject: AuditTarget) -> str | None:
    """A path that is compiled into the library, if it leads to nothing in the subject."""
    path = find_text(library.path, pattern)
    place = subject.place(path) if path else None
    return None if place and subject.resolve(place) else path
