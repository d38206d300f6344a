"""Adding a program header to a table that the linker left no room in."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from rocforge.elf import headers as h
from rocforge.elf.headers import Header, Segment
from rocforge.elf.image import Image
from rocforge.elf.span import round_up


def write_segments(
    output: BinaryIO, image: Image, header: Header, segments: Sequence[Segment]
) -> None:
    """Write `header` and a program header table that may be one longer than that of `image`.

    The new header takes the slot of one that the loader never reads, because strip cannot cope
    with a table that has moved. Only if there is none does the table go to the end of the file.
    """
    table, offset = list(segments), header.segments_offset
    if len(table) > len(image.segments):
        if spare := spare_segments(image):
            # By type and address, since its offset may have changed.
            keys = [(segment.type, segment.address) for segment in table]
            del table[keys.index((spare[0].type, spare[0].address))]
        elif not can_add_segment(image):
            raise image.file.unsupported(
                "it has no room for another program header", "Link it with -Wl,--build-id."
            )
        else:
            offset = round_up(output.seek(0, os.SEEK_END), 8)
    output.seek(offset)
    output.writelines(h.LITTLE_64.segment.pack(*segment) for segment in table)
    output.seek(0)
    header = header._replace(segments_offset=offset, segment_count=len(table))
    output.write(h.LITTLE_64.header.pack(*header))


def can_add_segment(image: Image) -> bool:
    """A program finds its own table through PT_PHDR, so that table cannot move."""
    return bool(spare_segments(image)) or not image.segment(h.PT_PHDR)


def spare_segments(image: Image) -> list[Segment]:
    """Headers that loading does not depend on, the least missed first.

    A note stays in the file and keeps its section, which is where debuggers read the build id.
    """
    properties = image.segment(h.PT_GNU_PROPERTY)
    notes = [segment for segment in image.segments if segment.type == h.PT_NOTE]
    is_program = image.segment(h.PT_INTERP) is not None
    return [
        *(segment for segment in image.segments if segment.type == h.PT_NULL),
        *(note for note in notes if properties and note.address == properties.address),
        *notes,
        *(segment for segment in image.segments if segment.type == h.PT_PHDR and not is_program),
    ]
