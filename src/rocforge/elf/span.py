"""Bounds-checked reading of files that may lie about themselves.

Everything goes through pread: mapping a 2 GB library would count against resident memory, and
would turn a file that shrinks under us into a SIGBUS.
"""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from struct import Struct
from typing import Any

from rocforge.errors import InputError

CHUNK = 1 << 20
LARGEST_TABLE = 128 << 20
"""The most that is held in memory at once: room for five million relocations or symbols."""


class DamagedError(InputError):
    """A file is cut short, contradicts itself, or is past a limit that no real one reaches."""


class UnsupportedError(InputError):
    """A file may be sound, but is in a format that rocforge cannot read or rewrite."""


@dataclass(frozen=True)
class Span:
    """A run of bytes in an open file. In each method, `what` names the bytes for an error."""

    name: str
    descriptor: int
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    def part(self, offset: int, size: int, what: str) -> "Span":
        if min(offset, size) < 0 or offset + size > self.size:
            raise self.damaged(f"{what} is cut short")
        return Span(self.name, self.descriptor, self.start + offset, size)

    def after(self, offset: int, what: str) -> "Span":
        return self.part(offset, self.size - offset, what)

    def peek(self, offset: int, most: int) -> bytes:
        """Up to `most` bytes: fewer at the end of the span."""
        size = min(most, self.size - offset)
        if size <= 0:
            return b""
        data = os.pread(self.descriptor, size, self.start + offset)
        if len(data) != size:
            raise self.damaged("it shrank while it was being read")
        return data

    def read(self, what: str) -> bytes:
        if self.size > LARGEST_TABLE:
            raise self.damaged(f"{what} is over the limit of {LARGEST_TABLE >> 20} MiB")
        return self.peek(0, self.size)

    def unpack(self, record: Struct, offset: int, what: str) -> tuple[Any, ...]:
        return record.unpack(self.part(offset, record.size, what).read(what))

    def table(self, record: Struct, what: str) -> Iterator[tuple[Any, ...]]:
        if self.size % record.size:
            raise self.damaged(f"{what} ends in the middle of an entry")
        return record.iter_unpack(self.read(what))

    def string(self, offset: int, most: int, what: str) -> str:
        for size in (min(256, most), most):
            text, terminator, _ = self.peek(offset, size).partition(b"\0")
            if terminator:
                return text.decode(errors="backslashreplace")
        raise self.damaged(f"{what} has no end")

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        return (self.peek(offset, size) for offset in range(0, self.size, size))

    def has_bytes_of(self, other: "Span") -> bool:
        return self.size == other.size and all(map(bytes.__eq__, self.chunks(), other.chunks()))

    def damaged(self, reason: str) -> DamagedError:
        return DamagedError(f"{self.name} is damaged: {reason}.", "Download or build it again.")

    def unsupported(self, reason: str, next_step: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"{self.name} is unsupported: {reason}.", next_step or "Try a newer rocforge."
        )


@contextmanager
def open_span(path: Path, name: str = "") -> Iterator[Span]:
    """The whole of a file. Errors call it `name`, or else by its path."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist.", "Check the path.") from None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file.", "Name a library.")
        yield Span(name or str(path), descriptor, 0, status.st_size)
    finally:
        os.close(descriptor)


def parts_outside(exempt: Sequence[tuple[int, int]], span: Span) -> Iterator[Span]:
    """Yield the parts of `span` that are in none of the sorted (start, end) file offsets."""
    position = span.start
    for index in range(bisect_right(exempt, position, key=lambda pair: pair[1]), len(exempt)):
        start, end = exempt[index]
        if start >= span.end:
            break
        if start > position:
            yield span.part(position - span.start, start - position, "host code")
        position = max(position, end)
    if position < span.end:
        yield span.after(position - span.start, "host code")


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
