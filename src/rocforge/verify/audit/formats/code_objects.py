"""AMDGPU code objects: the ELF files that hold GPU code, in bundles or by themselves."""

from dataclasses import dataclass
from struct import Struct

from rocforge.catalog.targets import GpuTarget
from rocforge.elf import headers as h
from rocforge.elf.headers import Header
from rocforge.elf.image import Image
from rocforge.elf.span import Span

HEADER_SIZE = h.LITTLE_64.header.size
NEWEST_VERSION = 6

_AMDGPU, _HSA_ABI = 224, 64
_SHT_STRTAB = 3
_NOTE = Struct("<III3s")
# LLVM's numbers for the processors, which are the low byte of the ELF header's flags.
_PROCESSORS = {
    0x28: "gfx801", 0x29: "gfx802", 0x2A: "gfx803", 0x2B: "gfx810", 0x2C: "gfx900",
    0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908", 0x31: "gfx909",
    0x32: "gfx90c", 0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x36: "gfx1030",
    0x37: "gfx1031", 0x38: "gfx1032", 0x39: "gfx1033", 0x3C: "gfx805", 0x3D: "gfx1035",
    0x3E: "gfx1034", 0x3F: "gfx90a", 0x40: "gfx940", 0x41: "gfx1100", 0x42: "gfx1013",
    0x43: "gfx1150", 0x44: "gfx1103", 0x45: "gfx1036", 0x46: "gfx1101", 0x47: "gfx1102",
    0x48: "gfx1200", 0x49: "gfx1250", 0x4A: "gfx1151", 0x4B: "gfx941", 0x4C: "gfx942",
    0x4E: "gfx1201", 0x4F: "gfx950", 0x51: "gfx9-generic", 0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic", 0x54: "gfx11-generic", 0x55: "gfx1152", 0x58: "gfx1153",
    0x59: "gfx12-generic", 0x5A: "gfx1251", 0x5F: "gfx9-4-generic",
}  # fmt: skip
# From version 4 each feature has two bits: unsupported, either, off or on.
_FEATURE = (None, None, False, True)


@dataclass(frozen=True)
class CodeObject:
    version: int
    target: GpuTarget | None
    """None if the processor's number is not in the table."""

    def suits(self, label: GpuTarget) -> bool:
        """Whether it runs on the GPU that its bundle entry or its file is named for."""
        if self.target is None:
            return self.version == 2 or label.processor not in _PROCESSORS.values()
        return self.target.may_run_on(label)


def parse_header(data: bytes, source: Span) -> CodeObject:
    """Read the first bytes of a code object. Errors are about `source`."""
    if len(data) < HEADER_SIZE or not data.startswith(h.MAGIC + b"\2\1\1"):
        raise source.damaged("it is not an ELF code object")
    header = Header(*h.LITTLE_64.header.unpack_from(data))
    if (header.machine, header.identity[7]) != (_AMDGPU, _HSA_ABI):
        raise source.damaged("it is not code for an AMD GPU")
    if header.type != h.ET_DYN:
        raise source.damaged("it was not linked")
    if header.version != 1 or header.size != HEADER_SIZE:
        raise source.damaged("its ELF header is malformed")
    version, flags = header.identity[8] + 2, header.flags
    processor = _PROCESSORS.get(flags & 0xFF)
    if processor is None:
        return CodeObject(version, None)
    features = flags >> 8 if version >= 4 else 0
    target = GpuTarget(processor, _FEATURE[features >> 2 & 3], _FEATURE[features & 3])
    if target.is_generic and (version < 6 or not flags >> 24):
        raise source.damaged("it is generic code with no generic version")
    return CodeObject(version, target)


def read_code_object(span: Span) -> CodeObject:
    """Read the header, and raise DamagedError unless all that it points at is there."""
    code = parse_header(span.peek(0, HEADER_SIZE), span)
    image = Image(span)
    if not image.loads:
        raise span.damaged("it has no loadable segment")
    extents = [(segment.offset, segment.file_size) for segment in image.segments]
    extents += [(section.offset, section.size) for section in image.sections if section.is_stored]
    if any(size and offset + size > span.size for offset, size in extents):
        raise span.damaged("it is cut short")
    if any(load.file_size > load.memory_size for load in image.loads):
        raise span.damaged("a segment is larger in the file than in memory")
    # The runtime finds kernels through the sections, whose table lies at the very end.
    names = image.sections[image.header.names_index :][:1]
    if not names or names[0].type != _SHT_STRTAB:
        raise span.damaged("its section headers are missing")
    if not any(_has_amd_note(span, segment) for segment in image.segments):
        raise span.damaged("it has no note that describes its kernels")
    return code


def _has_amd_note(span: Span, segment: h.Segment) -> bool:
    position, end = segment.offset, segment.offset + segment.file_size
    while segment.type == h.PT_NOTE and position + _NOTE.size <= end:
        name_size, size, _, owner = span.unpack(_NOTE, position, "a note")
        position += 12 + (name_size + 3 & ~3) + (size + 3 & ~3)
        if owner == b"AMD" or not name_size:
            return bool(name_size) and position <= end + 3
    return False
