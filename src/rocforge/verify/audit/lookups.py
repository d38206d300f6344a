"""Where ROCm's libraries look, from their own folder, for the data that they load at run time."""

import re
from pathlib import Path

from rocforge.verify.audit.audit_target import AuditTarget
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.formats.strings import find_all_text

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
_ROCBLAS_PLACE = rb"/(?:\.\./\.\./Tensile|(?:\.\./)?rocblas(?:/[0-9][0-9.]{0,20})?)/library\0"


def data_folder(library: Binary, audited: AuditTarget) -> Path | None:
    folders = (audited.resolve(library.path.parent / place) for place in data_places(library))
    return next((folder for folder in folders if folder and folder.is_dir()), None)


def data_places(library: Binary) -> tuple[str, ...]:
    """The folders that a library tries, from its own. The last is the usual one."""
    places = _PLACES.get(library.family, ())
    if library.family != "rocblas":
        return places
    # rocBLAS's releases differ, and its soname does not tell them apart. Its strings do.
    found = set(find_all_text(library.path, _ROCBLAS_PLACE))
    if "/../../Tensile/library" in found and not any("rocblas/" in text for text in found):
        return places[:2]  # Before ROCm 5.2.
    if "/rocblas/library" in found and "/../rocblas/library" not in found:
        # From 5.2 it tests for "library" with no slash before it, and so never finds that one.
        places = tuple(place for place in places if place != "library")
    # Debian's first tries a folder named for its own version.
    versioned = (text[1:] for text in sorted(found) if re.match(r"/rocblas/\d", text))
    return (*versioned, *places)


def files_in(folder: Path, audited: AuditTarget) -> list[str]:
    """Those with something in them: a dangling link or an empty file serves no GPU."""
    files = []
    for path in (*folder.glob("*"), *folder.glob("gfx*/*")):
        real = audited.resolve(path) if path.is_symlink() or path.parent != folder else path
        if real and real.is_file() and real.stat().st_size:
            files.append(path.relative_to(folder).as_posix())
    return files
