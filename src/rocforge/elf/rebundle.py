"""Writing an offload bundle again with only some of its entries."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import gcd
from typing import BinaryIO

from rocforge.elf.compression import compress, memory_to_compress, memory_to_decompress
from rocforge.elf.headers import PAGE
from rocforge.elf.offload import Bundle, Entry, code_of, in_stored_order, pack_table
from rocforge.elf.span import Span, round_up

Digests = list[tuple[str, bytes]]
"""The id of each of a bundle's entries, and the SHA-256 of its code object."""


class _Hasher:
    """Hashes code objects as they pass, so that a bundle is decompressed only once."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._hashes = {entry: hashlib.sha256() for entry in entries}

    def passing(self, code: Iterable[tuple[Entry, bytes]]) -> Iterator[tuple[Entry, bytes]]:
        for entry, chunk in code:
            self._hashes[entry].update(chunk)
            yield entry, chunk

    @property
    def digests(self) -> Digests:
        return [(entry.id, sha256.digest()) for entry, sha256 in self._hashes.items()]


def digests_of(file: Span, bundle: Bundle) -> Digests:
    hasher = _Hasher(bundle.entries)
    for _ in hasher.passing(code_of(file, bundle, bundle.entries)):
        pass
    return hasher.digests


def memory_to_write(bundle: Bundle, kept: Sequence[Entry]) -> int:
    size = sum(entry.size for entry in kept)
    return memory_to_decompress(bundle.envelope) + memory_to_compress(size)


def write_bundle(file: Span, bundle: Bundle, kept: Sequence[Entry], output: BinaryIO) -> Digests:
    """Return the digests of the kept code as it was read, for checking what was written."""
    if len(kept) == len(bundle.entries):
        output.writelines(file.part(bundle.offset, bundle.size, "an offload bundle").chunks())
        return digests_of(file, bundle)
    (moved, size), start = _lay_out(kept), output.tell()
    # The slow setting is needed only when little is dropped from a tightly compressed bundle.
    for hard in (False, True):
        hasher = _Hasher(kept)
        content = _content(hasher.passing(code_of(file, bundle, kept)), moved)
        if bundle.envelope is None:
            output.writelines(content)
            break
        output.truncate(output.seek(start))
        compress(content, size, bundle.envelope, output, hard=hard)
        if output.tell() - start <= bundle.size:
            break
    return hasher.digests


def _lay_out(kept: Sequence[Entry]) -> tuple[dict[Entry, Entry], int]:
    """Return each entry at its new offset, aligned as it was, and the size of the new bundle."""
    stored = in_stored_order(kept)
    alignment = gcd(PAGE, *(entry.offset for entry in stored))
    position = len(pack_table(kept))
    first = round_up(position, alignment) if stored else position
    moved = {entry: replace(entry, offset=first) for entry in kept}
    for entry in stored:
        moved[entry] = replace(entry, offset=round_up(position, alignment))
        position = moved[entry].offset + entry.size
    return moved, position


def _content(code: Iterable[tuple[Entry, bytes]], moved: dict[Entry, Entry]) -> Iterator[bytes]:
    table = pack_table(list(moved.values()))
    yield table
    position = len(table)
    for entry, chunk in code:
        if position < moved[entry].offset:
            yield bytes(moved[entry].offset - position)
            position = moved[entry].offset
        yield chunk
        position += len(chunk)
