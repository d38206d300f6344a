"""A library's .hip_fatbin section, with everything in the file that refers to its bundles."""

from collections.abc import Iterator
from dataclasses import dataclass

from rocforge.elf import headers as h
from rocforge.elf.bundles import FATBIN, bundles_of
from rocforge.elf.headers import Section, Symbol
from rocforge.elf.image import Image
from rocforge.elf.offload import Bundle
from rocforge.elf.pointers import Pointer, pointers, record_places

KEEP_WHOLE = "Use it without pruning."


@dataclass(frozen=True)
class Fatbin:
    image: Image
    section: Section
    bundles: dict[int, Bundle]
    """By address, in order."""
    pointers: tuple[Pointer, ...]
    symbols: dict[int, Symbol]
    """By the file offset of their entries."""

    @property
    def registered(self) -> list[int | None]:
        """For each record, the number of the bundle that it points at, if it points at one."""
        numbers = {address: number for number, address in enumerate(self.bundles)}
        targets = {pointer.place: numbers.get(pointer.target) for pointer in self.pointers}
        return [targets.get(place) for place in record_places(self.image)]


def read_fatbin(image: Image) -> Fatbin:
    sections = image.sections_named(FATBIN)
    if len(sections) != 1 or not sections[0].is_loaded or not image.loads:
        raise image.file.unsupported(
            f"pruning needs a linked file whose section headers name one {FATBIN}", KEEP_WHOLE
        )
    (section,) = sections
    addresses = range(section.address, section.address + section.size)
    return Fatbin(
        image=image,
        section=section,
        bundles={section.address + b.offset - section.offset: b for b in bundles_of(image)},
        pointers=tuple(pointers(image, into=addresses)),
        symbols=dict(_symbols_in(image, image.sections.index(section))),
    )


def require_movable(fatbin: Fatbin) -> None:
    """Bundles can move only if every use of them is known, and is of a bundle as a whole."""
    file, starts = fatbin.image.file, fatbin.bundles.keys()
    if None in fatbin.registered:
        raise file.damaged("one of its HIP records points at no offload bundle")
    targets = {pointer.target for pointer in fatbin.pointers}
    named = {symbol.value for symbol in fatbin.symbols.values() if symbol.size}
    if (targets | named) - starts:
        raise file.unsupported("something in it points into the middle of a bundle", KEEP_WHOLE)
    if starts - targets:
        raise file.unsupported(
            "no record points at one of its bundles, so host code may use its address", KEEP_WHOLE
        )


def _symbols_in(image: Image, section_index: int) -> Iterator[tuple[int, Symbol]]:
    for kind in (h.SHT_DYNSYM, h.SHT_SYMTAB):
        table = image.section_of_type(kind)
        rows = image.contents(table).table(h.SYMBOL, "a symbol table") if table else ()
        for index, symbol in enumerate(map(Symbol._make, rows)):
            if table and symbol.section_index == section_index:
                yield table.offset + index * h.SYMBOL.size, symbol
