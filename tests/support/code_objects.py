"""Stand-ins for AMDGPU code objects, laid out as LLVM's AMDGPU guide describes them."""

import random
import struct

_NUMBERS = {
    "gfx803": 0x2A, "gfx900": 0x2C, "gfx906": 0x2F, "gfx908": 0x30, "gfx90a": 0x3F, "gfx942": 0x4C,
    "gfx950": 0x4F, "gfx1010": 0x33, "gfx1030": 0x36, "gfx1031": 0x37, "gfx1100": 0x41,
    "gfx1101": 0x46, "gfx1151": 0x4A, "gfx1200": 0x48, "gfx1201": 0x4E, "gfx1250": 0x49,
    "gfx9-generic": 0x51, "gfx11-generic": 0x54, "gfx12-generic": 0x59,
}  # fmt: skip
_FEATURES = {"xnack-": 0x200, "xnack+": 0x300, "sramecc-": 0x800, "sramecc+": 0xC00}
_NOTE = struct.pack("<III8s4s", 7, 1, 32, b"AMDGPU", b"\x80")
_NAMES = b"\0.text\0.shstrtab\0"
_TEXT_AT = 64 + 2 * 56 + len(_NOTE)
_SMALLEST = _TEXT_AT + len(_NAMES) + 3 * 64


def code_object(target, seed=0, size=6000, version=None):
    """`size` bytes that do not compress, and differ for each target and seed.

    They are an ELF file with random instructions, unless `size` is too small to hold one.
    """
    noise = random.Random(f"{target} {seed}").randbytes(size)
    if size < _SMALLEST:
        return noise
    processor, *features = target.split(":")
    is_generic = processor.endswith("generic")
    flags = _NUMBERS.get(processor, 0xFF) | sum(map(_FEATURES.get, features)) | is_generic << 24
    version = version or (6 if is_generic else 4)
    text = noise[: size - _SMALLEST]
    names_at = _TEXT_AT + len(text)
    identity = b"\x7fELF\2\1\1\x40" + bytes([version - 2])
    fields = (3, 224, 1, 0, 64, names_at + len(_NAMES), flags, 64, 56, 2, 64, 3, 2)
    return b"".join(
        [
            struct.pack("<16sHHIQQQIHHHHHH", identity, *fields),
            struct.pack("<II6Q", 1, 5, 0, 0, 0, names_at, names_at, 4096),
            struct.pack("<II6Q", 4, 4, 176, 176, 176, len(_NOTE), len(_NOTE), 4),
            *(_NOTE, text, _NAMES, bytes(64)),
            struct.pack("<II4QII2Q", 1, 1, 6, _TEXT_AT, _TEXT_AT, len(text), 0, 0, 4, 0),
            struct.pack("<II4QII2Q", 7, 3, 0, 0, names_at, len(_NAMES), 0, 0, 1, 0),
        ]
    )
