"""Tensile's indexes and descriptions of kernels: the .dat and .yaml files of a kernel folder."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rocforge.elf.span import open_span

LARGEST = 1 << 30

# An index can exceed 100 MB, and gigabytes once decoded, so its strings are found in the bytes.
# In MessagePack a short string's length comes just before it.
_LAZY_NAME = re.compile(rb"TensileLibrary_\w+")
_PROCESSOR = re.compile(rb"gfx(?:(?<=\xa6gfx)\w{3}|(?<=\xa7gfx)\w{4})")


class _AnyMap(msgspec.Struct):
    """Decoding into a type with no fields checks the whole document and builds nothing."""


@dataclass(frozen=True)
class TensileIndex:
    lazy_names: frozenset[str]
    """The files, less their suffixes, that rocBLAS opens when it first needs their kernels."""
    processors: frozenset[str]
    """The GPUs for which it has kernels of their own, and not only fallbacks."""


def read_index(path: Path) -> TensileIndex:
    data = read_whole(path)
    return TensileIndex(
        frozenset(name.decode() for name in set(_LAZY_NAME.findall(data))),
        frozenset(name.decode() for name in set(_PROCESSOR.findall(data))),
    )


def read_whole(path: Path) -> bytes:
    """The bytes of an index or description. Raises DamagedError for a .dat that is not whole."""
    with open_span(path) as file:
        if file.size > LARGEST:
            raise file.damaged(f"it is over the limit of {LARGEST >> 20} MiB")
        data = file.peek(0, file.size)
    if path.suffix == ".dat":
        try:
            msgspec.msgpack.decode(data, type=_AnyMap)
        except (msgspec.DecodeError, RecursionError):
            raise file.damaged("it is not a whole MessagePack document") from None
    return data
