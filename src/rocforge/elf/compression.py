"""The envelope of a compressed offload bundle ("CCOB"), read and written as a stream."""

import hashlib
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from struct import Struct
from typing import BinaryIO

import zstandard

from rocforge.elf.span import CHUNK, Span

MAGIC = b"CCOB"
ZLIB, ZSTD = 0, 1
LARGEST_CONTENT = 64 << 30
LARGEST_WINDOW = 256 << 20
"""Twice what clang asks of zstd at any level."""
HIGHEST_RATIO, ANY_RATIO_BELOW = 1000, 64 << 20

_PREFIX = Struct("<4sHH")
# After the prefix: total size (from version 2 on), size of the content, start of its MD5.
_FIELDS = {1: Struct("<I8s"), 2: Struct("<II8s"), 3: Struct("<QQ8s")}
_WHAT = "a compressed offload bundle"
_SMALL_READ = 1 << 14
_USUAL_WINDOW, _OUR_WINDOW_LOG = 128 << 20, 26
_BUFFERS = 4 << 20
_LONGEST_BACKLOG = 4


@dataclass(frozen=True)
class Envelope:
    version: int
    method: int
    content_size: int
    checksum: bytes

    @property
    def header_size(self) -> int:
        return _PREFIX.size + _FIELDS[self.version].size


def read_envelope(span: Span) -> tuple[Envelope, int]:
    """The envelope at the start of `span`, and its size with the payload."""
    _, version, method = span.unpack(_PREFIX, 0, _WHAT)
    if version not in _FIELDS:
        raise span.unsupported(f"its GPU code is in a compressed bundle of version {version}")
    if method not in (ZLIB, ZSTD):
        raise span.unsupported(f"its GPU code is compressed by unknown method {method}")
    *stated, content_size, checksum = span.unpack(_FIELDS[version], _PREFIX.size, _WHAT)
    envelope = Envelope(version, method, content_size, checksum)
    refuse_bomb(content_size, span)
    size = stated[0] if stated else _measure(envelope, span)
    refuse_bomb(content_size, span.part(0, size, _WHAT))
    return envelope, size


def refuse_bomb(content_size: int, stored: Span) -> None:
    limit = min(LARGEST_CONTENT, max(ANY_RATIO_BELOW, HIGHEST_RATIO * stored.size))
    if content_size > limit:
        raise stored.damaged(f"its GPU code would expand past its limit of {limit} bytes")


def decompress(envelope: Envelope, stored: Span, step: int = CHUNK) -> Iterator[bytes]:
    """The content, `step` bytes at most at a time. Reading to the end checks size and checksum."""
    payload = _Cursor(stored.after(envelope.header_size, _WHAT))
    digest, size = hashlib.md5(usedforsecurity=False), 0
    # MD5 is slower than zstd. A bundle this large has few others beside it, so a core is free.
    hashes_aside = step == CHUNK and envelope.content_size > _USUAL_WINDOW // 2
    with ThreadPoolExecutor(1) as aside:
        backlog: deque[Future[None]] = deque()
        for chunk in _expand(envelope, payload, step):
            if hashes_aside:
                backlog.append(aside.submit(digest.update, chunk))
                if len(backlog) > _LONGEST_BACKLOG:
                    backlog.popleft().result()
            else:
                digest.update(chunk)
            size += len(chunk)
            yield chunk
    if size != envelope.content_size or not digest.digest().startswith(envelope.checksum):
        raise stored.damaged(f"{_WHAT} does not match its size or checksum")


def compress(
    content: Iterable[bytes], size: int, like: Envelope, output: BinaryIO, *, hard: bool
) -> None:
    """Write an envelope of the version and method of `like`, so that the same runtimes read it."""
    compressor = (
        zlib.compressobj(9 if hard else 6)
        if like.method == ZLIB
        else _zstd_compressor(size, 19 if hard else 3).compressobj(size)
    )
    digest, start = hashlib.md5(usedforsecurity=False), output.tell()
    output.write(bytes(like.header_size))
    for chunk in content:
        digest.update(chunk)
        output.write(compressor.compress(chunk))
    output.write(compressor.flush())
    end = output.tell()
    sizes = (size,) if like.version == 1 else (end - start, size)
    output.seek(start)
    output.write(_PREFIX.pack(MAGIC, like.version, like.method))
    output.write(_FIELDS[like.version].pack(*sizes, digest.digest()[:8]))
    output.seek(end)


def memory_to_decompress(envelope: Envelope | None) -> int:
    """Estimate the bytes needed. zstd keeps the content in memory as far back as its window."""
    if envelope is None or envelope.method != ZSTD:
        return _BUFFERS
    return _BUFFERS + min(envelope.content_size, _USUAL_WINDOW)


def memory_to_compress(size: int) -> int:
    return _BUFFERS + min(size, 1 << _OUR_WINDOW_LOG)


def _zstd_compressor(size: int, level: int) -> zstandard.ZstdCompressor:
    # Code for one target closely resembles that for the next, but lies megabytes away.
    # The tables of level 19 would take 80 MB, and are held to 20.
    tables = {"chain_log": 22, "hash_log": 20} if level > 3 else {}
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level,
        source_size=size,
        window_log=_OUR_WINDOW_LOG,
        enable_ldm=True,
        write_content_size=True,
        **tables,
    )
    return zstandard.ZstdCompressor(compression_params=parameters)


@dataclass
class _Cursor:
    span: Span
    position: int = 0

    def read(self, size: int) -> bytes:
        data = self.span.peek(self.position, size)
        self.position += len(data)
        return data


def _expand(envelope: Envelope, payload: _Cursor, step: int) -> Iterator[bytes]:
    size = 0
    try:
        for chunk in (_inflate if envelope.method == ZLIB else _unzstd)(payload, step):
            if (size := size + len(chunk)) > envelope.content_size:
                raise payload.span.damaged(f"{_WHAT} expands past the size that it states")
            yield chunk
    except (zlib.error, zstandard.ZstdError) as error:
        raise payload.span.damaged(f"{_WHAT} cannot be decompressed ({error})") from None


def _inflate(payload: _Cursor, step: int) -> Iterator[bytes]:
    """Leaves `payload` just after the end of the stream."""
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or payload.read(_SMALL_READ)
        chunk = stream.decompress(data, step)
        if not data and not chunk:
            raise payload.span.damaged(f"{_WHAT} is cut short")
        yield chunk
    payload.position -= len(stream.unused_data)


def _unzstd(payload: _Cursor, step: int) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor(max_window_size=LARGEST_WINDOW)
    reader = decompressor.stream_reader(payload, _SMALL_READ, closefd=False)  # type: ignore[arg-type]
    while chunk := reader.read(step):
        yield chunk


def _measure(envelope: Envelope, span: Span) -> int:
    """Version 1 does not state its size, so the end of the stream has to be found."""
    payload = _Cursor(span.after(envelope.header_size, _WHAT))
    if envelope.method == ZSTD:
        return envelope.header_size + _zstd_frame_size(payload.span, envelope.content_size)
    for _ in _expand(envelope, payload, CHUNK):
        pass
    return envelope.header_size + payload.position


def _zstd_frame_size(span: Span, content_size: int) -> int:
    """Step over a frame's blocks (RFC 8878, section 3.1.1.2) without decompressing them."""
    try:
        start = span.peek(0, 18)
        position: int = zstandard.frame_header_size(start)
        trailer = 4 if zstandard.get_frame_parameters(start).has_checksum else 0
    except zstandard.ZstdError as error:
        raise span.damaged(f"{_WHAT} cannot be decompressed ({error})") from None
    # Real blocks hold up to 128 KiB each.
    for _ in range(content_size // 4096 + 256):
        block = int.from_bytes(span.part(position, 3, _WHAT).read(_WHAT), "little")
        is_last, is_run, size = block & 1, block >> 1 & 3 == 1, block >> 3
        position += 3 + (1 if is_run else size)
        if is_last:
            return position + trailer
    raise span.damaged(f"{_WHAT} has no end")
