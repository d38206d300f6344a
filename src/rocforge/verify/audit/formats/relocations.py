"""A binary's dynamic relocations, and the faults in them for which the loader refuses it."""

from collections.abc import Iterator

from rocforge.elf import headers as h
from rocforge.elf.image import Image

_DT_PLTRELSZ, _DT_RELAENT, _DT_PLTREL, _DT_TEXTREL, _DT_FLAGS = 2, 9, 20, 22, 30
_DT_RELACOUNT, _DF_TEXTREL = 0x6FFFFFF9, 4
_ENTRY_SIZE = 24
_X86_64, _RELATIVE = 62, 8
# The types that glibc applies on x86-64. Other CPUs' types are not checked.
_KNOWN_TYPES = frozenset({0, 1, 2, 5, 6, 7, _RELATIVE, 10, 16, 17, 18, 32, 33, 36, 37, 38})


def relocated_symbols(image: Image) -> set[int]:
    """The index of each symbol that a relocation names. Raises DamagedError for a faulty table."""
    symbols: set[int] = set()
    for tag, table in _tables(image):
        halves = table.cast("I")
        _require_writable(image, table.cast("Q")[::3], halves[2::6])
        if image.header.machine == _X86_64:
            relative = image.tags.get(_DT_RELACOUNT, 0) if tag == h.DT_RELA else 0
            _require_known(image, halves[2::6], relative)
        symbols.update(halves[3::6])
    return symbols - {0}


def _tables(image: Image) -> Iterator[tuple[int, memoryview]]:
    tags, what = image.tags, "a relocation table"
    for tag, size_tag, format_tag, expected in (
        (h.DT_RELA, h.DT_RELASZ, _DT_RELAENT, _ENTRY_SIZE),
        (h.DT_JMPREL, _DT_PLTRELSZ, _DT_PLTREL, h.DT_RELA),
    ):
        if tag not in tags and not tags.get(size_tag):
            continue
        size = tags.get(size_tag)
        if (
            tag not in tags
            or size is None
            or size % _ENTRY_SIZE
            or tags.get(format_tag) != expected
        ):
            raise image.file.damaged(f"its dynamic section describes {what} wrongly")
        if size:
            yield tag, memoryview(image.at(tags[tag], size, what).read(what))


def _require_known(image: Image, types: memoryview, relative: int) -> None:
    """The loader asserts that the first `relative` entries are relative ones."""
    if not _KNOWN_TYPES.issuperset(types) or set(types[:relative]) - {_RELATIVE}:
        raise image.file.damaged("it has a relocation of a type that the loader does not expect")


def _require_writable(image: Image, places: memoryview, types: memoryview) -> None:
    patches_text = _DT_TEXTREL in image.tags or image.tags.get(_DT_FLAGS, 0) & _DF_TEXTREL
    stray = [place for place, kind in zip(places, types, strict=True) if kind]
    for load in image.loads:
        if load.flags & h.PF_W or patches_text:
            start, end = load.address, load.address + load.memory_size
            stray = [place for place in stray if not start <= place < end]
    if stray:
        raise image.file.damaged("one of its relocations writes outside its writable segments")
