"""Where ROCm's libraries look, from their own folder, for the data that they load at run time."""

from pathlib import Path

from rocforge.verify.audit.contents import Binary, find_text
from rocforge.verify.audit.subject import AuditTarget

# In order: a library takes the first that exists, even if that one is empty.
_PLACES = {
    "rocblas": (
        "../../Tensile/library",
        "library",
        "../rocblas/library",
        "../Tensile/library",
        "rocblas/library",
    ),
    "hipblaslt": ("../Tensile/library", "library", "hipblaslt/library"),
    # The second is for a multiarch folder, the third for PyTorch's wheels.
    "miopen": ("../share/miopen/db", "../../share/miopen/db", "share/miopen/db"),
}


def data_folder(library: Binary, subject: AuditTarget) -> Path | None:
    places = _PLACES.get(library.family, ())
    # Debian's rocBLAS first tries a folder named for its own version.
    if library.family == "rocblas" and any(library.path.parent.glob("rocblas/[0-9]*/library")):
        versioned = find_text(library.path, rb"rocblas/[0-9][0-9.]{0,20}/library")
        places = (versioned, *places) if versioned else places
    folders = (subject.resolve(library.path.parent / place) for place in places)
    return next((folder for folder in folders if folder and folder.is_dir()), None)


def files_in(folder: Path, subject: AuditTarget) -> list[str]:
    """Those with something in them: a dangling link or an empty file serves no GPU."""
    files = []
    for path in (*folder.glob("*"), *folder.glob("gfx*/*")):
        real = subject.resolve(path) if path.is_symlink() or path.parent != folder else path
        if real and real.is_file() and real.stat().st_size:
            files.append(path.relative_to(folder).as_posix())
    return files
