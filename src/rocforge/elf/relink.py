"""The step that changes what a linked file imports: its symbols, their versions and libraries.

The loader's tables cannot grow where they lie, so new ones go into a segment at the end of the
file. No code or data moves. The old tables stay behind, unused.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from struct import Struct

from rocforge.elf import headers as h
from rocforge.elf.image import Image
from rocforge.elf.imports import UNVERSIONED, VERSION_INDEX, Import, imports_of
from rocforge.elf.linkage import VersionNeed, describe, version_needs_of
from rocforge.elf.pointers import RELA, unpacked_relocations
from rocforge.elf.relink_checks import changes_outside_the_tables, changes_to_relocations
from rocforge.elf.segments import can_add_segment
from rocforge.elf.tables import (
    NewTables,
    StringTable,
    pack_version_needs,
    write_with_tables,
)

_NAME_OFFSET = Struct("<I")
_PACKED_RELOCATION_TAGS = (h.DT_RELR, h.DT_RELRSZ, h.DT_RELRENT)


def can_be_relinked(image: Image) -> bool:
    has_sections = all(map(image.section, (".dynsym", ".dynstr", ".dynamic")))
    return image.encoding == h.LITTLE_64 and has_sections and can_add_segment(image)


@dataclass(frozen=True)
class Relink:
    imports: Mapping[Import, Import] = field(default_factory=dict)
    """The replacement of each import. Its library is linked too, if it names one."""
    libraries: Sequence[str] = ()
    """Further sonames to link."""
    run_path: str | None = None
    """An entry to add to the end of the run path."""
    dropped_versions: Collection[str] = ()
    """Symbol versions that the file no longer needs once `imports` are replaced."""
    unpacks_relocations: bool = False
    """Whether to turn packed relocations (DT_RELR) into ordinary ones."""

    title = "Relinking"
    advice = "Report this as a fault in rocforge."

    def applies_to(self, source: Image) -> bool:
        if self == Relink():
            return False
        if not can_be_relinked(source):
            raise source.file.unsupported(
                "relinking needs a 64-bit, dynamically linked file with section headers "
                "and room for another program header",
                "Use the file as its linker wrote it.",
            )
        return True

    def apply(self, source: Image, draft: Path) -> None:
        strings, needs = StringTable(source), self._version_needs(source)
        patches = list(self._symbol_patches(source, needs, strings))
        tables = NewTables()
        values = {}
        if needs:
            tables.version_needs = pack_version_needs(needs, strings)
            tables.library_count = values[h.DT_VERNEEDNUM] = len({need.library for need in needs})
        if self.unpacks_relocations:
            # Relative relocations come first, where DT_RELACOUNT says that they are.
            unpacked = b"".join(RELA.pack(*row) for row in unpacked_relocations(source))
            old = source.at(source.tags.get(h.DT_RELA, -1), source.tags[h.DT_RELASZ], "a table")
            tables.relocations = unpacked + old.read("the relocation table")
            values[h.DT_RELASZ] = len(tables.relocations)
            values[h.DT_RELACOUNT] = source.tags.get(h.DT_RELACOUNT, 0) + len(unpacked) // RELA.size
        tables.dynamic = [
            (tag, values.get(tag, value)) for tag, value in self._dynamic_entries(source, strings)
        ]
        tables.strings = bytes(strings.content)
        write_with_tables(source, tables, patches, draft)

    def verify(self, before: Image, after: Image) -> Iterator[str]:
        expected = {n: self.imports.get(old, old) for n, old in imports_of(before).items()}
        if imports_of(after) != expected:
            yield "its imports are not those that were asked for"
        if set(version_needs_of(after)) != set(self._version_needs(before)):
            yield "its symbol versions are not those that were asked for"
        old, new = describe(before), describe(after)
        wanted = replace(old, needed=self._needed(before), version_needs=new.version_needs)
        if self.run_path and old.runpath:
            wanted = replace(wanted, runpath=(*old.runpath, self.run_path))
        elif self.run_path:
            wanted = replace(wanted, rpath=(*old.rpath, self.run_path))
        if new != wanted or after.segment(h.PT_DYNAMIC) == before.segment(h.PT_DYNAMIC):
            yield "its dynamic section is not what was asked for"
        yield from changes_to_relocations(before, after)
        yield from changes_outside_the_tables(before, after)

    def _needed(self, source: Image) -> tuple[str, ...]:
        old = describe(source).needed
        named = sorted({new.library for new in self.imports.values() if new.library})
        return (
            *old,
            *(name for name in dict.fromkeys([*self.libraries, *named]) if name not in old),
        )

    def _version_needs(self, source: Image) -> list[VersionNeed]:
        """Versions that stay keep their indexes, so that their symbols need no change."""
        old = version_needs_of(source)
        needs = [need for need in old if need.name not in self.dropped_versions]
        asked = {(new.library, new.version) for new in self.imports.values()}
        asked -= {(need.library, need.name) for need in needs}
        missing = sorted((library, name) for library, name in asked if library and name)
        taken = [UNVERSIONED, source.tags.get(h.DT_VERDEFNUM, 0), *(need.index for need in old)]
        return needs + [
            VersionNeed(library, name, index)
            for index, (library, name) in enumerate(missing, max(taken) + 1)
        ]

    def _symbol_patches(
        self, source: Image, needs: Sequence[VersionNeed], strings: StringTable
    ) -> Iterator[tuple[int, bytes]]:
        """Yield the file offset and the new bytes of each symbol's name and version index."""
        indexes = {(need.library, need.name): need.index for need in needs}
        symbols, versions = map(source.section_of_type, (h.SHT_DYNSYM, h.SHT_VERSYM))
        for number, old in imports_of(source).items():
            new = self.imports.get(old, old)
            if symbols and new.name != old.name:
                name = _NAME_OFFSET.pack(strings.add(new.name))
                yield symbols.offset + number * h.SYMBOL.size, name
            if versions and new != old:
                index = indexes.get((new.library or "", new.version or ""), UNVERSIONED)
                yield versions.offset + number * VERSION_INDEX.size, VERSION_INDEX.pack(index)

    def _dynamic_entries(self, source: Image, strings: StringTable) -> list[tuple[int, int]]:
        old = describe(source)
        dropped = {h.DT_NEEDED, *(_PACKED_RELOCATION_TAGS if self.unpacks_relocations else ())}
        entries = [(tag, value) for tag, value in source.dynamic if tag == h.DT_NEEDED]
        added = self._needed(source)[len(old.needed) :]
        entries += [(h.DT_NEEDED, strings.add(name)) for name in added]
        if self.run_path:
            tag = h.DT_RUNPATH if old.runpath else h.DT_RPATH
            entries.append(
                (tag, strings.add(":".join([*(old.runpath or old.rpath), self.run_path])))
            )
            dropped.add(tag)
        return entries + [(tag, value) for tag, value in source.dynamic if tag not in dropped]
