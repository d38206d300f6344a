"""The ELF records and constants that rocforge uses, under the System V ABI's names.

They are spelt out here because pyelftools cannot write them, and believes the counts and sizes
that a file claims. The tests check them against it.
"""

from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
PAGE = 4096

ET_EXEC, ET_DYN = 2, 3
PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR = 0, 1, 2, 3, 4, 6
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_PROPERTY = 0x6474E550, 0x6474E551, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_HASH, SHT_DYNAMIC = 0, 1, 2, 5, 6
SHT_NOBITS, SHT_DYNSYM, SHT_GNU_HASH = 8, 11, 0x6FFFFFF6
SHT_VERNEED, SHT_VERSYM = 0x6FFFFFFE, 0x6FFFFFFF
SHF_ALLOC = 2
SHN_XINDEX = 0xFFFF
DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 0, 1, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_JMPREL, DT_RUNPATH = 10, 14, 15, 23, 29
DT_RELRSZ, DT_RELR, DT_RELRENT = 35, 36, 37
DT_RELACOUNT, DT_VERDEFNUM, DT_VERNEEDNUM = 0x6FFFFFF9, 0x6FFFFFFD, 0x6FFFFFFF
DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE


class Header(NamedTuple):
    identity: bytes
    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_index: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_stored(self) -> bool:
        return self.size > 0 and self.type not in (SHT_NULL, SHT_NOBITS)

    @property
    def is_loaded(self) -> bool:
        return self.is_stored and bool(self.flags & SHF_ALLOC)


class Symbol(NamedTuple):
    name_offset: int
    info: int
    other: int
    section_index: int
    value: int
    size: int


SYMBOL = Struct("<IBBHQQ")


@dataclass(frozen=True)
class Encoding:
    """A file's word size and byte order."""

    bits: int
    order: str

    def struct(self, fields: str) -> Struct:
        """A record whose `fields` are struct's letters, and W for a word."""
        return Struct(self.order + fields.replace("W", "Q" if self.bits == 64 else "I"))

    @property
    def header(self) -> Struct:
        return self.struct("16sHHIWWWIHHHHHH")

    @property
    def segment(self) -> Struct:
        return self.struct("IIWWWWWW")

    @property
    def section(self) -> Struct:
        return self.struct("IIWWWWIIWW")

    def to_segment(self, fields: tuple[int, ...]) -> Segment:
        if self.bits == 64:
            return Segment(*fields)
        kind, offset, address, physical, file_size, memory_size, flags, alignment = fields
        return Segment(kind, flags, offset, address, physical, file_size, memory_size, alignment)


LITTLE_64 = Encoding(64, "<")
ENCODINGS = {
    b"\1\1": Encoding(32, "<"),
    b"\1\2": Encoding(32, ">"),
    b"\2\1": LITTLE_64,
    b"\2\2": Encoding(64, ">"),
}
