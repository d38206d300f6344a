"""The glibc of the machine that runs the audit, as a dictionary of what any glibc provides.

glibc never withdraws a versioned symbol, so this one speaks for every version up to its own.
"""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rocforge.elf.glibc import is_glibc
from rocforge.elf.image import open_image
from rocforge.elf.linkage import describe, highest_version
from rocforge.verify.audit.formats.symbols import Reference, SymbolTable


@dataclass(frozen=True)
class HostGlibc:
    tables: tuple[SymbolTable, ...]
    newest: tuple[int, ...]
    """Its newest symbol version."""

    def defines(self, symbol: Reference) -> bool:
        return any(table.defines(symbol) for table in self.tables)

    def would_know(self, symbol: Reference) -> bool:
        """Whether this glibc is new enough to have the symbol, if any glibc has it."""
        version = highest_version([symbol.version.name] if symbol.version else [], "GLIBC")
        return version is not None and version <= self.newest


@cache
def host_glibc(machine: str) -> HostGlibc | None:
    """None if this process runs on another C library, or on another CPU than `machine`."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    libc = re.search(r" (/.*)/libc(?:\.so\.6|-2\.\d+\.so)", maps)
    if libc is None:
        return None
    tables: list[SymbolTable] = []
    versions: list[str] = []
    for path in sorted(Path(libc[1]).glob("l*.so.*")):
        if is_glibc(path.name) and path.is_file():
            with open_image(path) as image:
                elf = describe(image)
                if elf.machine == machine:
                    tables.append(SymbolTable(image))
                    versions += elf.version_definitions
    newest = highest_version(versions, "GLIBC")
    return HostGlibc(tuple(tables), newest) if newest else None
