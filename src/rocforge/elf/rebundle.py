"""Writing an offload bundle again with only some of its entries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import gcd
from typing import BinaryIO

from rocforge.elf.compression import compress
from rocforge.elf.headers import PAGE
from rocforge.elf.offload import Bundle, Entry, code_of, in_stored_order, pack_table
from rocforge.elf.span import Span, round_up


def write_bundle(file: Span, bundle: Bundle, kept: Sequence[Entry], output: BinaryIO) -> None:
    if len(kept) == len(bundle.entries):
        output.writelines(file.part(bundle.offset, bundle.size, "an offload bundle").chunks())
        return
    moved, size = _lay_out(kept)
    if bundle.envelope is None:
        output.writelines(_content(file, bundle, kept, moved))
        return
    start = output.tell()
    # The slow setting is needed only when little is dropped from a tightly compressed bundle.
    for hard in (False, True):
        output.seek(start)
        output.truncate()
        compress(_content(file, bundle, kept, moved), size, bundle.envelope, output, hard=hard)
        if output.tell() - start <= bundle.size:
            return


def _lay_out(kept: Sequence[Entry]) -> tuple[dict[Entry, Entry], int]:
    """Each entry at its new offset, aligned as it was, and the size of the new bundle."""
    stored = in_stored_order(kept)
    alignment = gcd(PAGE, *(entry.offset for entry in stored))
    position = len(pack_table(kept))
    first = round_up(position, alignment) if stored else position
    moved = {entry: replace(entry, offset=first) for entry in kept}
    for entry in stored:
        moved[entry] = replace(entry, offset=round_up(position, alignment))
        position = moved[entry].offset + entry.size
    return moved, position


def _content(
    file: Span, bundle: Bundle, kept: Sequence[Entry], moved: dict[Entry, Entry]
) -> Iterator[bytes]:
    table = pack_table([moved[entry] for entry in kept])
    yield table
    position = len(table)
    for entry, chunk in code_of(file, bundle, kept):
        if position < moved[entry].offset:
            yield bytes(moved[entry].offset - position)
            position = moved[entry].offset
        yield chunk
        position += len(chunk)
