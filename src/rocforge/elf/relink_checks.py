"""Verifying that relinking changed nothing but the loader's tables."""

from collections.abc import Iterator

from rocforge.elf import headers as h
from rocforge.elf.image import Image
from rocforge.elf.imports import VERSION_INDEX, imports_of
from rocforge.elf.pointers import RELA, unpacked_relocations
from rocforge.elf.segments import spare_segments
from rocforge.elf.span import parts_outside

_NAME_OFFSET_SIZE = 4
# These are compared by what they mean.
_EDITED_TAGS = {h.DT_NEEDED, h.DT_RPATH, h.DT_RUNPATH, h.DT_STRTAB, h.DT_STRSZ}
_EDITED_TAGS |= {h.DT_VERNEED, h.DT_VERNEEDNUM, h.DT_RELA, h.DT_RELASZ, h.DT_RELACOUNT}
_EDITED_TAGS |= {h.DT_RELR, h.DT_RELRSZ, h.DT_RELRENT}


def changes_to_relocations(before: Image, after: Image) -> Iterator[str]:
    """The loader must do the same relocations in the same order, whether packed or not."""
    tags = (h.DT_RELA, h.DT_RELASZ, h.DT_RELACOUNT, h.DT_RELR, h.DT_RELRSZ)
    moved = any(before.tags.get(tag) != after.tags.get(tag) for tag in tags)
    if moved and _relocations(before) != _relocations(after):
        yield "its relocations changed"


def changes_outside_the_tables(before: Image, after: Image) -> Iterator[str]:
    """Every old byte stays at its offset and its address, which covers code and GPU code."""
    for piece in parts_outside(_edited_bytes(before), before.file):
        if not piece.has_bytes_of(after.file.part(piece.start, piece.size, "the copy")):
            yield f"the bytes after offset {piece.start:#x} changed"
    kept = set(before.segments) - set(spare_segments(before)) - {before.segment(h.PT_DYNAMIC)}
    if not kept <= set(after.segments):
        yield "a program header changed"
    if before.header != after.header._replace(
        segments_offset=before.header.segments_offset, segment_count=before.header.segment_count
    ):
        yield "the ELF header changed"
    if _other_tags(before) != _other_tags(after):
        yield "an entry of its dynamic section changed"
    strings = before.dynamic_strings
    if not strings.has_bytes_of(after.dynamic_strings.part(0, strings.size, "the new strings")):
        yield "its dynamic strings changed"


def _relocations(image: Image) -> list[tuple[int, ...]]:
    what = "the relocation table"
    table = image.at(image.tags.get(h.DT_RELA, -1), image.tags.get(h.DT_RELASZ, 0), what)
    return [*unpacked_relocations(image), *table.table(RELA, what)]


def _other_tags(image: Image) -> list[tuple[int, int]]:
    return [(tag, value) for tag, value in image.dynamic if tag not in _EDITED_TAGS]


def _edited_bytes(image: Image) -> list[tuple[int, int]]:
    """The start and end offsets of the headers, and of each import's name and version index."""
    extents, numbers = image.header_extents, imports_of(image)
    for kind, stride, size in (
        (h.SHT_DYNSYM, h.SYMBOL.size, _NAME_OFFSET_SIZE),
        (h.SHT_VERSYM, VERSION_INDEX.size, VERSION_INDEX.size),
    ):
        if table := image.section_of_type(kind):
            extents += [(table.offset + number * stride, size) for number in numbers]
    return sorted((start, start + size) for start, size in extents)
