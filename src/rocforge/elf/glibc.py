"""Which glibc a binary needs, and the step that lets it load on an older one."""

import functools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rocforge.elf import headers as h
from rocforge.elf.image import Image, open_image
from rocforge.elf.linkage import Elf, Import, describe, expand_origin, highest_version, imports_of
from rocforge.elf.relink import Relink, can_be_relinked
from rocforge.errors import InputError

Version = tuple[int, ...]

OLDEST_GLIBC = (2, 17)
"""conda itself needs this much, so no package claims less."""
PACKED_RELOCATIONS = "GLIBC_ABI_DT_RELR"

# Symbol versions with a name in place of a number, and the first release that surely has each.
_NAMED_VERSIONS = {
    PACKED_RELOCATIONS: (2, 36),
    "GLIBC_ABI_DT_X86_64_PLT": (2, 43),
    "GLIBC_ABI_GNU2_TLS": (2, 43),
}
_SONAME = re.compile(
    r"ld(?:-linux[\w-]*|64)?\.so\.\d|libnsl\.so\.1|libnss_(?:compat|dns|files)\.so\.2|"
    r"lib(?:c|m)\.so\.6|lib(?:dl|resolv)\.so\.2|lib(?:pthread|c_malloc_debug)\.so\.0|"
    r"lib(?:mvec|rt|util|anl|thread_db|BrokenLocale)\.so\.1"
)
# Before 2.34 glibc's files carry its version, and at any time it may load a name service's.
_OTHER_FILES = re.compile(r"(ld|lib\w+)-2\.\d+\.so|libnss_\w+\.so\.2")


def is_glibc(soname: str) -> bool:
    """Whether a library is part of glibc, which always comes from the system."""
    return bool(_SONAME.fullmatch(soname))


def is_loaded_by_glibc(file_name: str) -> bool:
    """Whether a file that a running program has loaded is glibc's, or came on its behalf."""
    return is_glibc(file_name) or bool(_OTHER_FILES.fullmatch(file_name))


def release_of(symbol_version: str) -> Version:
    """Return (2, 34) for GLIBC_2.34, and () for a version that no release of glibc stands for."""
    return _NAMED_VERSIONS.get(symbol_version) or highest_version([symbol_version], "GLIBC") or ()


def glibc_floor(symbol_versions: Iterable[str]) -> Version:
    """Return the oldest glibc that has all of these symbol versions."""
    return max([OLDEST_GLIBC, *map(release_of, symbol_versions)])


def glibc_needed_by(binaries: Iterable[Elf]) -> Version:
    """Return the oldest glibc that can load all of these binaries."""
    needs = (names for binary in binaries for names in binary.version_needs.values())
    return glibc_floor(name for names in needs for name in names)


def parse_glibc(text: str) -> Version:
    if not (match := re.fullmatch(r"\s*(\d{1,3})\.(\d{1,3})\s*", text, re.ASCII)):
        raise InputError(f"{text!r} is not a version of glibc.", "Give one like 2.28.")
    return int(match[1]), int(match[2])


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


# The step that lets a file load on an older glibc than the one that it was linked against.
# glibc_symbols.toml says what happens to each newer symbol, and docs/internals/elf.md how.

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
    return PurePosixPath(expand_origin(run_path, "$ORIGIN"))


# The oldest glibc and GCC libraries that can load some binaries, as conda requirements.

# The GCC release that introduced each symbol version. Older ones predate conda-forge's packages.
_LIBSTDCXX: dict[str, dict[Version, Version]] = {
    "GLIBCXX": {
        (3, 4, 26): (9,),
        (3, 4, 28): (9, 3),
        (3, 4, 29): (11,),
        (3, 4, 30): (12,),
        (3, 4, 31): (13,),
        (3, 4, 32): (13, 2),
        (3, 4, 33): (14,),
        (3, 4, 34): (15,),
        (3, 4, 35): (16,),
    },
    "CXXABI": {
        (1, 3, 12): (9,),
        (1, 3, 13): (11,),
        (1, 3, 14): (13,),
        (1, 3, 15): (14,),
        (1, 3, 16): (16,),
    },
}
_OLDEST_GCC = (8,)


def minimum_versions(binaries: Iterable[Elf]) -> dict[str, str]:
    """Requirements by package name, like {"__glibc": "__glibc >=2.38"}."""
    linked: dict[str, set[str]] = {}
    for binary in binaries:
        for soname in binary.needed:
            linked.setdefault(soname, set()).update(binary.version_needs.get(soname, ()))
    if not linked:
        return {}

    found = {"__glibc": glibc_floor(set().union(*linked.values()))}
    if COMPAT_LIBRARY in linked:
        found["__glibc"] = max(found["__glibc"], COMPAT_FLOOR)
    if "libstdc++.so.6" in linked:
        found["libstdcxx"] = _libstdcxx(linked["libstdc++.so.6"])
    if "libgcc_s.so.1" in linked:
        found["libgcc"] = max(
            _OLDEST_GCC, (highest_version(linked["libgcc_s.so.1"], "GCC") or ())[:1]
        )
    return {name: f"{name} >={dotted(version)}" for name, version in found.items()}


def with_minimum_versions(requirements: Iterable[str], measured: dict[str, str]) -> list[str]:
    """`requirements`, with what was measured in place of what was assumed."""
    others = {spec for spec in requirements if spec.split()[0] not in measured}
    return sorted(others | set(measured.values()))


def required_glibc(requirements: Iterable[str]) -> Version:
    """Return the oldest glibc that a package's requirements allow."""
    matches = (re.match(r"__glibc >=(\d+\.\d+)", spec) for spec in requirements)
    return max([OLDEST_GLIBC, *(parse_glibc(match[1]) for match in matches if match)])


def _libstdcxx(names: set[str]) -> Version:
    releases = [
        release
        for prefix, introduced in _LIBSTDCXX.items()
        for version, release in introduced.items()
        if version <= (highest_version(names, prefix) or ())
    ]
    return max(releases, default=_OLDEST_GCC)
