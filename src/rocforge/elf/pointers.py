"""The places in an ELF file that hold addresses: relocations, and HIP's records of its bundles."""

from collections.abc import Iterator
from dataclasses import dataclass
from struct import Struct

from rocforge.elf import headers as h
from rocforge.elf.image import Image

WORD = Struct("<Q")
RECORDS = ".hipFatBinSegment"
RECORD_START = b"FPIH\1\0\0\0"
"""A record is this magic and version, a pointer to its bundle, and a spare pointer."""
RECORD_SIZE = 24
MOST_RELOCATIONS = 5_000_000

RELA = Struct("<QIIq")
_ADDEND_AT = 16
# By machine, the relocation types "load address + addend" and "symbol + addend".
_TYPES = {21: (22, 38), 62: (8, 1), 183: (1027, 257)}


@dataclass(frozen=True)
class Pointer:
    place: int
    """The address at which the pointer lies."""
    target: int
    stored_at: int | None
    """The file offset of the word that decides the target. None if a symbol decides it."""


def pointers(image: Image, into: range) -> Iterator[Pointer]:
    """Every pointer that the loader fills with one of the addresses `into`."""
    if image.encoding != h.LITTLE_64 or image.header.machine not in _TYPES:
        raise image.file.unsupported("it is not for x86-64, AArch64 or little-endian POWER")
    if image.header.type == h.ET_EXEC:
        # A program with a fixed address has its pointers written out, with no relocation.
        return _in_place(image, record_places(image), into)
    return _relocated(image, into)


def record_places(image: Image) -> Iterator[int]:
    """The address of the bundle pointer in each record."""
    for section in image.sections_named(RECORDS):
        contents = image.contents(section)
        for index, (start,) in enumerate(contents.table(Struct("8s16x"), RECORDS)):
            if start != RECORD_START:
                raise contents.unsupported(f"record {index} of {RECORDS} is of an unknown kind")
            yield section.address + index * RECORD_SIZE + len(RECORD_START)


def unpacked_relocations(image: Image) -> Iterator[tuple[int, int, int, int]]:
    """Each packed relocation (DT_RELR) as the fields of the ordinary one that does the same."""
    relative, _ = _TYPES[image.header.machine]
    for pointer in _in_place(image, _relr_places(image), into=range(1 << 63)):
        yield pointer.place, relative, 0, pointer.target


def _relocated(image: Image, into: range) -> Iterator[Pointer]:
    relative, absolute = _TYPES[image.header.machine]
    if size := image.tags.get(h.DT_RELASZ):
        what = "the relocation table"
        table = image.at(image.tags.get(h.DT_RELA, -1), size, what)
        for index, (place, kind, symbol, addend) in enumerate(table.table(RELA, what)):
            if kind == relative and addend in into:
                yield Pointer(place, addend, table.start + index * RELA.size + _ADDEND_AT)
            elif kind == absolute:
                value = _symbol_value(image, symbol)
                if value and value + addend in into:
                    yield Pointer(place, value + addend, None)
    yield from _in_place(image, _relr_places(image), into)


def _symbol_value(image: Image, index: int) -> int:
    what = "a dynamic symbol"
    address = image.tags.get(h.DT_SYMTAB, -1) + index * h.SYMBOL.size
    symbol = h.Symbol(*image.at(address, h.SYMBOL.size, what).unpack(h.SYMBOL, 0, what))
    return symbol.value if symbol.section_index else 0


def _relr_places(image: Image) -> Iterator[int]:
    """An even entry is an address; an odd one is a bitmap of the 63 words that follow."""
    if not (size := image.tags.get(h.DT_RELRSZ)):
        return
    what, following = "the packed relocation table", 0
    for (entry,) in image.at(image.tags.get(h.DT_RELR, -1), size, what).table(WORD, what):
        if entry & 1:
            yield from (following + bit * WORD.size for bit in range(63) if entry >> bit + 1 & 1)
            following += 63 * WORD.size
        else:
            if entry < following - 63 * WORD.size:
                raise image.file.damaged(f"{what} is out of order")
            yield entry
            following = entry + WORD.size


def _in_place(image: Image, places: Iterator[int], into: range) -> Iterator[Pointer]:
    for count, place in enumerate(places):
        if count == MOST_RELOCATIONS:
            raise image.file.damaged(f"it is over the limit of {MOST_RELOCATIONS} relocations")
        word = image.at(place, WORD.size, "a relocated word")
        (target,) = word.unpack(WORD, 0, "a relocated word")
        if target in into:
            yield Pointer(place, target, word.start)
