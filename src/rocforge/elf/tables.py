"""Writing a copy of an ELF file with new tables for the loader, in a segment of their own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from struct import Struct

from rocforge.elf import headers as h
from rocforge.elf.headers import Section, Segment
from rocforge.elf.image import Image
from rocforge.elf.linkage import VersionNeed
from rocforge.elf.segments import write_segments
from rocforge.elf.span import round_up

_DYNAMIC_ENTRY = Struct("<QQ")
_LIBRARY_RECORD = Struct("<HHIII")
_VERSION_RECORD = Struct("<IHHII")
_ALIGNMENT = 8


class StringTable:
    """A file's dynamic strings, to which more can be added. Old offsets stay valid."""

    def __init__(self, image: Image) -> None:
        self.content = bytearray(image.dynamic_strings.read("the dynamic string table"))
        self._added: dict[str, int] = {}

    def add(self, text: str) -> int:
        """Return the string's offset. It shares no old bytes, because patchelf overwrites some."""
        if text not in self._added:
            self._added[text] = len(self.content)
            self.content += text.encode() + b"\0"
        return self._added[text]


@dataclass
class NewTables:
    """An empty table means that the old one stays."""

    dynamic: Sequence[tuple[int, int]] = ()
    """Tags and values. The entries that locate the tables below are filled in on writing."""
    strings: bytes = b""
    version_needs: bytes = b""
    library_count: int = 0
    """The number of libraries in `version_needs`."""
    relocations: bytes = b""


def pack_version_needs(needs: Sequence[VersionNeed], strings: StringTable) -> bytes:
    """Lay out a .gnu.version_r section: each library's record, then those of its versions."""
    libraries = list(dict.fromkeys(need.library for need in needs))
    records = []
    for library in libraries:
        own = [need for need in needs if need.library == library]
        size = _LIBRARY_RECORD.size + len(own) * _VERSION_RECORD.size
        to_next = 0 if library == libraries[-1] else size
        soname = strings.add(library)
        records.append(_LIBRARY_RECORD.pack(1, len(own), soname, _LIBRARY_RECORD.size, to_next))
        for need in own:
            to_next = 0 if need is own[-1] else _VERSION_RECORD.size
            fields = (_elf_hash(need.name), need.flags, need.index, strings.add(need.name))
            records.append(_VERSION_RECORD.pack(*fields, to_next))
    return b"".join(records)


def write_with_tables(
    image: Image, tables: NewTables, patches: Iterable[tuple[int, bytes]], destination: Path
) -> None:
    """Copy `image` with `patches` (file offsets and bytes) applied and `tables` appended."""
    offset = round_up(image.file.size, _ALIGNMENT)
    end_of_memory = max(load.address + load.memory_size for load in image.loads)
    address = round_up(end_of_memory, h.PAGE) + offset % h.PAGE

    content, moved = bytearray(), {}

    def place(old: Section | None, table: bytes, info: int = 0) -> Section:
        if old is None:
            raise image.file.unsupported("one of the loader's tables has no section header")
        content.extend(bytes(-len(content) % _ALIGNMENT))
        start = len(content)
        content.extend(table)
        moved[old] = old._replace(
            offset=offset + start, address=address + start, size=len(table), info=info
        )
        return moved[old]

    values = {h.DT_STRSZ: len(tables.strings)}
    values[h.DT_STRTAB] = place(image.section(".dynstr"), tables.strings).address
    if tables.version_needs:
        old = image.section_of_type(h.SHT_VERNEED)
        values[h.DT_VERNEED] = place(old, tables.version_needs, tables.library_count).address
    if tables.relocations:
        values[h.DT_RELA] = place(image.section(".rela.dyn"), tables.relocations).address
    entries = [*((tag, values.get(tag, value)) for tag, value in tables.dynamic), (h.DT_NULL, 0)]
    packed = b"".join(_DYNAMIC_ENTRY.pack(*entry) for entry in entries)
    dynamic = place(image.section_of_type(h.SHT_DYNAMIC), packed)

    with destination.open("wb") as output:
        output.writelines(image.file.chunks())
        sections = (h.LITTLE_64.section.pack(*moved.get(old, old)) for old in image.sections)
        for position, data in (
            *patches,
            (image.header.sections_offset, b"".join(sections)),
            (offset, bytes(content)),
        ):
            output.seek(position)
            output.write(data)
        # The segment is writable because glibc before 2.35 writes into the dynamic section.
        size = len(content)
        load = Segment(h.PT_LOAD, h.PF_R | h.PF_W, offset, address, address, size, size, h.PAGE)
        write_segments(output, image, image.header, _segments_with(image, load, dynamic))


def _segments_with(image: Image, load: Segment, dynamic: Section) -> list[Segment]:
    place = (dynamic.offset, dynamic.address, dynamic.address, dynamic.size, dynamic.size)
    segments = [
        Segment(h.PT_DYNAMIC, load.flags, *place, _ALIGNMENT) if old.type == h.PT_DYNAMIC else old
        for old in image.segments
    ]
    segments.insert(segments.index(image.loads[-1]) + 1, load)
    return segments


def _elf_hash(name: str) -> int:
    """The System V ABI's hash, by which the loader compares versions."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value
