"""Whether the loader can map an ELF file, and whether its tables agree with each other."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

from rocforge.elf import headers as h
from rocforge.elf.image import Image, open_image
from rocforge.elf.linkage import describe
from rocforge.elf.span import DamagedError

MOST_PROBLEMS = 10

_TABLES = {
    h.DT_STRTAB: ".dynstr",
    h.DT_SYMTAB: ".dynsym",
    h.DT_HASH: ".hash",
    h.DT_GNU_HASH: ".gnu.hash",
    h.DT_VERSYM: ".gnu.version",
    h.DT_RELA: ".rela.dyn",
    h.DT_RELR: ".relr.dyn",
    h.DT_JMPREL: ".rela.plt",
}


def elf_problems(path: Path) -> list[str]:
    """What is wrong with an ELF file, a clause each. Empty if it is sound."""
    try:
        with open_image(path) as image:
            return problems_of(image)
    except DamagedError as error:
        return [_reason(error)]


def problems_of(image: Image) -> list[str]:
    problems: list[str] = []
    try:
        checks = chain(_segment_problems(image), _section_problems(image), _table_problems(image))
        # One at a time, to keep those found before a table proves unreadable.
        for problem in islice(checks, MOST_PROBLEMS):
            problems.append(problem)
        describe(image)
    except DamagedError as error:
        problems.append(_reason(error))
    return problems


def require_sound(image: Image) -> None:
    if problems := problems_of(image):
        raise image.file.damaged(problems[0])


def _reason(error: DamagedError) -> str:
    return error.cause.rpartition(" is damaged: ")[2].removesuffix(".")


def _segment_problems(image: Image) -> Iterator[str]:
    if image.header.type in (h.ET_DYN, h.ET_EXEC) and not image.loads:
        yield "it has no loadable segment"
    for load in image.loads:
        name = f"the segment at {load.address:#x}"
        if load.file_size and load.offset + load.file_size > image.file.size:
            yield f"{name} runs past the end of the file"
        if load.file_size > load.memory_size:
            yield f"{name} is larger in the file than in memory"
        # glibc before 2.35 holds a segment to the alignment it states; later ones, to a page.
        alignment = max(load.alignment, h.PAGE if image.segment(h.PT_DYNAMIC) else 1)
        if alignment.bit_count() != 1 or (load.address - load.offset) % alignment:
            yield f"{name} is misaligned"
    for first, second in pairwise(image.loads):
        if first.address + first.memory_size > second.address:
            yield f"the segment at {second.address:#x} starts before the previous one ends"
    for kind, name in ((h.PT_PHDR, "program header table"), (h.PT_GNU_EH_FRAME, "unwind table")):
        segment = image.segment(kind)
        if segment and segment.file_size:
            offset = image.header.segments_offset if kind == h.PT_PHDR else segment.offset
            if not _is_mapped(image, segment.address, offset, segment.file_size):
                yield f"the {name} is not where its header says"


def _section_problems(image: Image) -> Iterator[str]:
    for section in image.sections:
        if section.is_stored and section.offset + section.size > image.file.size:
            yield f"section {image.name_of(section)} runs past the end of the file"
        elif (
            section.is_loaded
            and image.loads
            and not _is_mapped(image, section.address, section.offset, section.size)
        ):
            yield f"section {image.name_of(section)} would not be loaded at its address"


def _table_problems(image: Image) -> Iterator[str]:
    for tag, name in _TABLES.items():
        address = image.tags.get(tag)
        if not address:
            continue
        section = image.section(name)
        stale = section is not None and section.is_loaded and section.address != address
        if stale or image.load_at(address, 0) is None:
            yield f"the dynamic section does not point at {name}"


def _is_mapped(image: Image, address: int, offset: int, size: int) -> bool:
    load = image.load_at(address, size)
    return load is not None and address - load.address == offset - load.offset
