"""The MessagePack in which a code object describes its kernels, from version 3 on."""

from collections.abc import Iterator
from struct import Struct

import msgspec

from rocforge.elf.span import Span, round_up

_NOTE = Struct("<III3s")
_METADATA = 32


class _Argument(msgspec.Struct, rename=".{}".format, gc=False):
    offset: int
    size: int
    value_kind: str


class _Kernel(msgspec.Struct, rename=".{}".format, gc=False):
    name: str
    symbol: str
    kernarg_segment_size: int
    args: tuple[_Argument, ...] = ()


class _Metadata(msgspec.Struct, rename="amdhsa.{}".format):
    kernels: tuple[_Kernel, ...] = ()


_DECODER = msgspec.msgpack.Decoder(_Metadata)


def require_kernels(notes: bytes, symbol_names: bytes, source: Span) -> None:
    """Raise DamagedError unless HIP can read the notes, and find each kernel that they name."""
    if not (documents := list(_metadata(notes, source))):
        raise source.damaged("it has no note that describes its kernels")
    try:
        kernels = [kernel for each in documents for kernel in _DECODER.decode(each).kernels]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise source.damaged("the metadata of its kernels cannot be read") from None
    names = set(symbol_names.split(b"\0"))
    for kernel in kernels:
        symbol = kernel.symbol.encode()
        # A compiler names the symbol for the kernel. Assembly may name it as it likes.
        is_misnamed = symbol.startswith(b"_Z") and kernel.symbol != f"{kernel.name}.kd"
        # A linker may store one name as the tail of another.
        if is_misnamed or (symbol not in names and symbol + b"\0" not in symbol_names):
            raise source.damaged(f"it lacks the kernel {kernel.name[:60]!r} that it describes")


def _metadata(notes: bytes, source: Span) -> Iterator[memoryview]:
    """Yield each note of metadata. There is one for each object file that was linked in."""
    position = 0
    while position + _NOTE.size <= len(notes):
        name_size, size, kind, owner = _NOTE.unpack_from(notes, position)
        start = position + 12 + round_up(name_size, 4)
        if not name_size or start + size > len(notes):
            raise source.damaged("one of its notes is malformed")
        if (owner, kind) == (b"AMD", _METADATA):
            yield memoryview(notes)[start : start + size]
        position = start + round_up(size, 4)
