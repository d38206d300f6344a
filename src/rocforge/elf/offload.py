"""One clang offload bundle: a table of entries, then a code object for each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from struct import Struct

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.elf import compression
from rocforge.elf.compression import Envelope
from rocforge.elf.span import Span
from rocforge.errors import InputError

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
MOST_ENTRIES = 1024
LONGEST_ID = 256

_START = Struct("<24sQ")
_ENTRY = Struct("<QQQ")
_WHAT = "an offload bundle"
_TABLE_READ = 4096
# The triple's environment may be missing, empty or "unknown".
_AMDGPU_ID = re.compile(r"\w+-amdgcn-amd-amdhsa-(?:\w*-)??(gfx.*)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    offset: int
    """From the start of the bundle, once it is decompressed."""
    size: int

    @property
    def target(self) -> GpuTarget | None:
        """None for the host's entry, an empty one, and code for no one GPU, such as SPIR-V."""
        return _target_in(self.id) if self.size else None


@dataclass(frozen=True)
class Bundle:
    offset: int
    """From the start of the file."""
    size: int
    """As stored."""
    entries: tuple[Entry, ...]
    envelope: Envelope | None = None
    """How it is compressed, if it is."""

    @property
    def targets(self) -> tuple[GpuTarget, ...]:
        return sorted_targets(filter(None, (entry.target for entry in self.entries)))

    @property
    def has_device_code(self) -> bool:
        return any(entry.size and not entry.id.startswith("host-") for entry in self.entries)


def starts_bundle(span: Span) -> bool:
    return span.peek(0, len(MAGIC)).startswith((MAGIC, compression.MAGIC))


def read_bundle(span: Span) -> Bundle:
    """The bundle at the start of `span`. Only its table is read, or decompressed."""
    envelope = None
    if span.peek(0, len(compression.MAGIC)) == compression.MAGIC:
        envelope, size = compression.read_envelope(span)
        chunks = compression.decompress(envelope, span.part(0, size, _WHAT), _TABLE_READ)
        entries, _ = _read_table(_Stream(chunks, span), envelope.content_size)
    else:
        entries, size = _read_table(_Stream(span.chunks(_TABLE_READ), span), span.size)
    return Bundle(span.start, size, entries, envelope)


def code_of(file: Span, bundle: Bundle, entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """The code of `entries`, in pieces, in the order in which it is stored."""
    stored = file.part(bundle.offset, bundle.size, _WHAT)
    wanted = in_stored_order(entries)
    if bundle.envelope is None:
        for entry in wanted:
            for chunk in stored.part(entry.offset, entry.size, _WHAT).chunks():
                yield entry, chunk
        return
    position = 0
    # To the very end, or a bad checksum would be replaced by a good one unnoticed.
    for chunk in compression.decompress(bundle.envelope, stored):
        for entry in wanted:
            start, end = entry.offset - position, entry.offset + entry.size - position
            if end > 0 and start < len(chunk):
                yield entry, chunk[max(start, 0) : end]
        position += len(chunk)


def in_stored_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted((entry for entry in entries if entry.size), key=lambda entry: entry.offset)


def pack_table(entries: Sequence[Entry]) -> bytes:
    rows = (_ENTRY.pack(e.offset, e.size, len(e.id)) + e.id.encode("latin-1") for e in entries)
    return _START.pack(MAGIC, len(entries)) + b"".join(rows)


@dataclass
class _Stream:
    chunks: Iterator[bytes]
    source: Span
    pending: bytes = b""
    position: int = 0

    def take(self, size: int) -> bytes:
        while len(self.pending) < size:
            if (chunk := next(self.chunks, None)) is None:
                raise self.source.damaged(f"{_WHAT} is cut short")
            self.pending += chunk
        taken, self.pending = self.pending[:size], self.pending[size:]
        self.position += size
        return taken


def _read_table(stream: _Stream, room: int) -> tuple[tuple[Entry, ...], int]:
    """The entries, and the size of the bundle that they describe."""
    damaged = stream.source.damaged
    magic, count = _START.unpack(stream.take(_START.size))
    if magic != MAGIC:
        raise damaged(f"a compressed bundle holds something other than {_WHAT}")
    if count > MOST_ENTRIES:
        raise damaged(f"{_WHAT} claims {count} entries, over the limit of {MOST_ENTRIES}")
    entries = []
    for _ in range(count):
        offset, size, id_size = _ENTRY.unpack(stream.take(_ENTRY.size))
        if id_size > LONGEST_ID:
            raise damaged(f"an entry of {_WHAT} has an id over the limit of {LONGEST_ID} bytes")
        entries.append(Entry(stream.take(id_size).decode("latin-1"), offset, size))
    extents = [(0, stream.position)] + [(e.offset, e.size) for e in in_stored_order(entries)]
    if any(start + size > following for (start, size), (following, _) in pairwise(extents)):
        raise damaged(f"the parts of {_WHAT} overlap")
    if (end := sum(extents[-1])) > room:
        raise damaged(f"{_WHAT} is cut short")
    return tuple(entries), end


@lru_cache(maxsize=1024)
def _target_in(entry_id: str) -> GpuTarget | None:
    match = _AMDGPU_ID.fullmatch(entry_id)
    try:
        return GpuTarget.parse(match[1]) if match else None
    except InputError:
        return None
