"""A product's version, as its own files declare it."""

import re
from collections.abc import Iterable
from pathlib import Path

# The file, and what finds the three numbers in it.
_DECLARATIONS = {
    "magma": ("magma_types.h", r"#\s*define\s+MAGMA_VERSION_(?:MAJOR|MINOR|MICRO)\s+(\d+)"),
    "miopen": ("version.h", r"#\s*define\s+MIOPEN_VERSION_(?:MAJOR|MINOR|PATCH)\s+(\d+)"),
    "pytorch": ("version.txt", r"(?:^|\.)(\d+)"),
}


def declared_version(product: str, places: Iterable[Path]) -> str | None:
    """Look in `places`, which are the file itself or folders that hold it."""
    if product not in _DECLARATIONS:
        return None
    name, pattern = _DECLARATIONS[product]
    for place in places:
        file = place / name if place.is_dir() else place
        if file.name == name and file.is_file():
            numbers = re.findall(pattern, file.read_text(errors="replace"))
            if len(numbers) >= 3:
                return ".".join(numbers[:3])
    return None
