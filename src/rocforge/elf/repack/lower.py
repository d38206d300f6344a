"""Lowering the glibc floor of everything that a build script has put into its prefix."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocforge.elf.glibc import Version
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.elf.lower_glibc import LowerGlibc, lowering_of, obstacles_in
from rocforge.elf.rewrite import rewrite


def lower_prefix(prefix: Path, floor: Version) -> list[str]:
    """Lower each new file as far as it goes, and describe those that stay above `floor`."""
    binaries = list(host_binaries(_new_files(prefix)))
    for path in binaries:
        to_lib = os.path.relpath(prefix / "lib", path.parent)
        rewrite(path, [LowerGlibc(floor, f"$ORIGIN/{to_lib}".removesuffix("/."))])
    return obstacles_in({path.name: lowering_of(path, floor) for path in binaries})


def host_binaries(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the libraries and programs that are linked dynamically, and no GPU's code objects."""
    for path in sorted(paths):
        if not path.is_symlink() and is_elf(path):
            elf = read_elf(path)
            if elf.needed and elf.machine == "x86_64":
                yield path


def _new_files(prefix: Path) -> set[Path]:
    """Return the paths that belong to none of the host environment's packages."""
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    installed = {prefix / name for record in records for name in record.get("files", ())}
    return set(prefix.rglob("*")) - installed
