"""The symbols that an ELF file takes from other libraries, each with its symbol version."""

from struct import Struct
from typing import NamedTuple

from rocforge.elf import headers as h
from rocforge.elf.image import Image
from rocforge.elf.linkage import LONGEST_NAME, version_needs_of

VERSION_INDEX = Struct("<H")
UNVERSIONED = 1


class Import(NamedTuple):
    name: str
    library: str | None = None
    """The soname under which the version is listed. None if the symbol has no version."""
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


def imports_of(image: Image) -> dict[int, Import]:
    """Map the index of each imported symbol to what it asks for. The file needs section headers.

    A variable that a program copies from a library counts too, although the program defines it.
    """
    table, versions = image.section_of_type(h.SHT_DYNSYM), image.section_of_type(h.SHT_VERSYM)
    if table is None or image.encoding != h.LITTLE_64:
        return {}
    symbols = image.contents(table).table(h.SYMBOL, "the dynamic symbol table")
    rows = image.contents(versions).table(VERSION_INDEX, "the symbol versions") if versions else ()
    indexes = {number: index for number, (index,) in enumerate(rows)}
    needs = {need.index: (need.library, need.name) for need in version_needs_of(image)}
    found = {}
    for number, (name_offset, _, _, section_index, _, _) in enumerate(symbols):
        need = needs.get(indexes.get(number, UNVERSIONED), ())
        if name_offset and (need or not section_index):
            name = image.dynamic_strings.string(name_offset, 16 * LONGEST_NAME, "a symbol's name")
            found[number] = Import(name, *need)
    return found
