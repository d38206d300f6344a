"""Verifying that pruning did no harm, by reading the result back as the loader and HIP would."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from rocforge.elf import headers as h
from rocforge.elf.compression import memory_to_decompress
from rocforge.elf.fatbin import Fatbin, read_fatbin
from rocforge.elf.headers import Header, Segment
from rocforge.elf.image import Image
from rocforge.elf.parallel import run_within_budget
from rocforge.elf.pointers import WORD
from rocforge.elf.rebundle import Digests, digests_of
from rocforge.elf.segments import spare_segments
from rocforge.elf.span import parts_outside

_SYMBOL_VALUE_AT = 8


def harm_done(before: Fatbin, chosen: Sequence[Digests], result: Image) -> Iterator[str]:
    """Each way in which `result` is not `before` with the chosen code, most basic first."""
    after = read_fatbin(result)
    yield from _device_code_changes(chosen, after)
    yield from _reference_changes(before, after)
    yield from _mapping_changes(before.image, result)
    yield from _host_code_changes(before, result)


def _device_code_changes(chosen: Sequence[Digests], after: Fatbin) -> Iterator[str]:
    bundles = list(after.bundles.values())
    if len(bundles) != len(chosen):
        yield f"it has {len(bundles)} bundles instead of {len(chosen)}"
    memory = {bundle: memory_to_decompress(bundle.envelope) for bundle in bundles}
    found = run_within_budget(partial(digests_of, after.image.file), memory)
    for number, (expected, bundle) in enumerate(zip(chosen, bundles, strict=False)):
        if found[bundle] != expected:
            yield f"the code objects of bundle {number} changed"


def _reference_changes(before: Fatbin, after: Fatbin) -> Iterator[str]:
    if before.registered != after.registered:
        yield "a HIP record does not point at its own bundle"
    moved = dict(zip(before.bundles, after.bundles, strict=False))
    expected = [(pointer.place, moved.get(pointer.target)) for pointer in before.pointers]
    if [(pointer.place, pointer.target) for pointer in after.pointers] != expected:
        yield "a relocation does not point at its own bundle"
    values = [moved.get(symbol.value, symbol.value) for symbol in before.symbols.values()]
    if [symbol.value for symbol in after.symbols.values()] != values:
        yield "a symbol does not point at its own bundle"


def _mapping_changes(before: Image, after: Image) -> Iterator[str]:
    def meaning(segments: Iterable[Segment]) -> set[Segment]:
        return {each._replace(offset=0) for each in segments if each.type != h.PT_LOAD}

    def zero_filled(image: Image) -> set[range]:
        return {range(s.address + s.file_size, s.address + s.memory_size) for s in image.loads}

    def unplaced(header: Header) -> Header:
        return header._replace(segments_offset=0, sections_offset=0, segment_count=0)

    lost = meaning(before.segments) - meaning(spare_segments(before)) - meaning(after.segments)
    if lost or zero_filled(before) - zero_filled(after):
        yield "a program header changed"
    if unplaced(before.header) != unplaced(after.header):
        yield "the ELF header changed"


def _host_code_changes(before: Fatbin, after: Image) -> Iterator[str]:
    image, exempt = before.image, _rewritten_bytes(before)
    for load in image.loads:
        for piece in parts_outside(
            exempt, image.file.part(load.offset, load.file_size, "a segment")
        ):
            address = load.address + piece.start - load.offset
            now = after.load_at(address, piece.size)
            if now is None or now.flags != load.flags:
                yield f"the host code at {address:#x} is no longer loaded as it was"
            elif not piece.has_bytes_of(after.at(address, piece.size, "host code")):
                yield f"the host code after {address:#x} changed"
    for old, new in zip(image.sections, after.sections, strict=False):
        if old.is_stored and not old.is_loaded:
            for piece in parts_outside(exempt, image.contents(old)):
                now_there = after.contents(new).part(piece.start - old.offset, piece.size, "data")
                if not piece.has_bytes_of(now_there):
                    yield f"section {image.name_of(old)} changed"


def _rewritten_bytes(fatbin: Fatbin) -> list[tuple[int, int]]:
    """The start and end offsets of all that may differ, sorted. Other checks cover each."""
    image = fatbin.image
    extents = {*image.header_extents, (fatbin.section.offset, fatbin.section.size)}
    for pointer in fatbin.pointers:
        extents.add((image.at(pointer.place, WORD.size, "a relocated word").start, WORD.size))
        if pointer.stored_at is not None:
            extents.add((pointer.stored_at, WORD.size))
    extents.update((offset + _SYMBOL_VALUE_AT, 2 * WORD.size) for offset in fatbin.symbols)
    return sorted((start, start + size) for start, size in extents)
