"""Text that is compiled into a binary, such as the folders that it searches."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocforge.elf.bundles import FATBIN
from rocforge.elf.image import Image
from rocforge.elf.span import Span, open_span, parts_outside
from rocforge.errors import InputError

_CHUNK = 4 * 2**20
_LONGEST_MATCH = 4096


def find_text(path: Path, pattern: bytes) -> str | None:
    """Return the first match in a file of any size. Begin the pattern with a literal, for speed."""
    return next(find_all_text(path, pattern), None)


def find_all_text(path: Path, pattern: bytes) -> Iterator[str]:
    """Yield every match, some of them twice. GPU code is passed over: it can take gigabytes."""
    with open_span(path) as file:
        for part in parts_outside(_gpu_code(file), file):
            window = b""
            for chunk in part.chunks(_CHUNK):
                window = window[-_LONGEST_MATCH:] + chunk
                for match in re.finditer(pattern, window):
                    yield os.fsdecode(match[0].strip(b"\0"))


def _gpu_code(file: Span) -> list[tuple[int, int]]:
    try:
        section = Image(file).section(FATBIN)
    except InputError:
        return []
    is_there = section and section.is_stored and section.offset + section.size <= file.size
    return [(section.offset, section.offset + section.size)] if section and is_there else []
