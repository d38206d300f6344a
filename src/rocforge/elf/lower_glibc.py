"""The step that lets a file load on an older glibc than the one that it was linked against.

glibc_symbols.toml says what happens to each newer symbol, and docs/glibc.md explains the method.
"""

import functools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rocforge.elf import headers as h
from rocforge.elf.glibc import (
    OLDEST_GLIBC,
    PACKED_RELOCATIONS,
    Version,
    dotted,
    glibc_needed_by,
    release_of,
)
from rocforge.elf.image import Image, open_image
from rocforge.elf.imports import Import, imports_of
from rocforge.elf.linkage import Elf, describe
from rocforge.elf.relink import Relink, can_be_relinked

COMPAT_PACKAGE = "rocforge-glibc-compat"
COMPAT_LIBRARY = "librocforge-glibc-compat.so.1"
COMPAT_VERSION = "ROCFORGE_GLIBC_1"
COMPAT_FLOOR = (2, 28)
"""The oldest glibc that the compatibility library runs on."""

_MOST_SYMBOLS_SHOWN = 20
_THREADS = "libpthread.so.0"
_THREADS_IN_LIBC = (2, 34)
# std::thread's constructor calls this. libstdc++ refuses to start a thread unless libpthread is
# loaded, and a file that was linked against a newer glibc does not ask for that library.
_STARTS_A_THREAD = "_ZNSt6thread15_M_start_thread"


@dataclass(frozen=True)
class Replacement:
    symbol: Import
    since: Version
    """The oldest glibc on which the replacement works."""
    reason: str


@dataclass(frozen=True)
class Lowering:
    """What can be done for one file."""

    floor: Version
    """The glibc that the file will need. It is above the one asked for if there are obstacles."""
    obstacles: Sequence[str]
    """The symbols that the table lacks, like `fromfp@GLIBC_2.43`."""
    uses_compat: bool = False
    """Whether the lowered file will link the compatibility library."""


@dataclass(frozen=True)
class LowerGlibc:
    """Lower a file to `floor`, or as near to it as the table allows."""

    floor: Version
    compat_folder: str = "$ORIGIN"
    """The run path that leads from the file to the compatibility library."""

    title = "Lowering the glibc floor of"
    advice = "Use --glibc supplier."

    def applies_to(self, source: Image) -> bool:
        return self._relink(source).applies_to(source)

    def apply(self, source: Image, draft: Path) -> None:
        self._relink(source).apply(source, draft)

    def verify(self, before: Image, after: Image) -> Iterator[str]:
        yield from self._relink(before).verify(before, after)
        needed = glibc_needed_by([describe(after)])
        if needed > max(OLDEST_GLIBC, plan_lowering(before, self.floor).floor):
            yield f"it still needs glibc {dotted(needed)}"

    def _relink(self, source: Image) -> Relink:
        if not _can_be_lowered(source):
            return Relink()
        elf, plan = describe(source), plan_lowering(source, self.floor)
        floor = plan.floor
        imports = imports_of(source).values()
        replaced = {old: new for old in imports if (new := _replacement(old, floor))}
        dropped = _versions_above(elf, floor)
        uses_threads = dropped or any(old.name.startswith(_STARTS_A_THREAD) for old in imports)
        lacks_threads = uses_threads and floor < _THREADS_IN_LIBC and _THREADS not in elf.needed
        searched = map(_normal, elf.runpath or elf.rpath)
        finds_compat = _normal(self.compat_folder) in searched
        return Relink(
            imports=replaced,
            libraries=(_THREADS,) if lacks_threads else (),
            run_path=self.compat_folder if plan.uses_compat and not finds_compat else None,
            dropped_versions=dropped,
            unpacks_relocations=PACKED_RELOCATIONS in dropped and h.DT_RELR in source.tags,
        )


def plan_lowering(image: Image, floor: Version) -> Lowering:
    """Find out how far towards `floor` a file can be lowered, without changing it."""
    elf = describe(image)
    too_new = _versions_above(elf, floor)
    if not too_new:
        return Lowering(floor, ())
    if not _can_be_lowered(image):
        return Lowering(glibc_needed_by([elf]), too_new)

    imports = [each for each in imports_of(image).values() if each.version in too_new]
    obstacles = {
        str(each): release_of(str(each.version))
        for each in imports
        if not _replacement(each, floor)
    }
    # A version that no symbol uses stands for a feature of the loader.
    features = set(too_new) - {each.version for each in imports}
    if image.section(".rela.dyn"):
        features.discard(PACKED_RELOCATIONS)
    obstacles |= {name: release_of(name) for name in features if name.startswith("GLIBC_ABI_")}
    reached = max([floor, *obstacles.values()])
    replaced = filter(None, (_replacement(each, reached) for each in imports))
    uses_compat = any(new.library == COMPAT_LIBRARY for new in replaced)
    return Lowering(reached, sorted(obstacles), uses_compat)


def lowering_of(path: Path, floor: Version) -> Lowering:
    with open_image(path) as image:
        return plan_lowering(image, floor)


def obstacles_in(lowerings: Mapping[str, Lowering]) -> list[str]:
    """Return a sentence for each file that stays above the floor, which names the symbols."""
    sentences = []
    for name, lowering in lowerings.items():
        if shown := ", ".join(lowering.obstacles[:_MOST_SYMBOLS_SHOWN]):
            if more := lowering.obstacles[_MOST_SYMBOLS_SHOWN:]:
                shown += f" and {len(more)} more"
            sentences.append(f"{name} needs glibc {dotted(lowering.floor)}, for {shown}.")
    return sentences


@functools.cache
def replacements() -> dict[tuple[str, str], Replacement]:
    """Read glibc_symbols.toml, keyed by each newer symbol's name and version."""
    text = Path(__file__).with_name("glibc_symbols.toml").read_text(encoding="utf-8")
    table, found = tomllib.loads(text), {}
    for group in table["rebind"]:
        for old_version, names in group["to"].items():
            version = f"GLIBC_{old_version}"
            for name in names:
                symbol = Import(group.get("prefix", "") + name, group["library"], version)
                replacement = Replacement(symbol, release_of(version), group["reason"])
                found[name, f"GLIBC_{group['from']}"] = replacement
    for group in table["supply"]:
        for new_version, names in group["from"].items():
            for name in names:
                symbol = Import(name, COMPAT_LIBRARY, COMPAT_VERSION)
                found[name, f"GLIBC_{new_version}"] = Replacement(
                    symbol, COMPAT_FLOOR, group["reason"]
                )
    return found


def _replacement(old: Import, floor: Version) -> Import | None:
    """Return None for a symbol that `floor` has, and for one that cannot be replaced there."""
    if not old.version or release_of(old.version) <= floor:
        return None
    replacement = replacements().get((old.name, old.version))
    return replacement.symbol if replacement and replacement.since <= floor else None


def _versions_above(elf: Elf, floor: Version) -> tuple[str, ...]:
    names = {name for names in elf.version_needs.values() for name in names}
    return tuple(sorted(name for name in names if release_of(name) > floor))


def _can_be_lowered(image: Image) -> bool:
    """The table and the compatibility library are for x86-64."""
    return describe(image).machine == "x86_64" and can_be_relinked(image)


def _normal(run_path: str) -> PurePosixPath:
    return PurePosixPath(run_path.replace("${ORIGIN}", "$ORIGIN"))
