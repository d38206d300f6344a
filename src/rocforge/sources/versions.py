"""A product's version, as its own files declare it."""

import re
from collections.abc import Iterable
from pathlib import Path

from rocforge.catalog.model import ProductEntry


def declared_version(product: ProductEntry, places: Iterable[Path]) -> str | None:
    """Look in `places`, each of which is the file itself or a folder that may hold it."""
    if not product.version_file:
        return None
    for place in places:
        file = place / product.version_file if place.is_dir() else place
        if file.name == product.version_file and file.is_file():
            numbers = re.findall(product.version_pattern, file.read_text(errors="replace"))
            if len(numbers) >= 3:
                return ".".join(numbers[:3])
    return None
