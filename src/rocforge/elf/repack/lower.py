"""Lowering the glibc floor of everything that a build script has put into its prefix."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from rocforge.elf.glibc import Version
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.elf.lower_glibc import LowerGlibc, Lowering, lowering_of
from rocforge.elf.rewrite import rewrite


def lower_prefix(prefix: Path, floor: Version) -> dict[str, Lowering]:
    """Return the files that stay above `floor`, by their names in the prefix."""
    held_up = {}
    for path in _new_binaries(prefix):
        to_lib = os.path.relpath(prefix / "lib", path.parent)
        rewrite(path, [LowerGlibc(floor, f"$ORIGIN/{to_lib}".removesuffix("/."))])
        if (lowering := lowering_of(path, floor)).obstacles:
            held_up[str(path.relative_to(prefix))] = lowering
    return held_up


def _new_binaries(prefix: Path) -> Iterator[Path]:
    """Yield the dynamically linked files that belong to none of the host environment's packages."""
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    installed = {prefix / name for record in records for name in record.get("files", ())}
    for path in sorted(set(prefix.rglob("*")) - installed):
        if not path.is_symlink() and is_elf(path) and read_elf(path).is_dynamic:
            yield path
