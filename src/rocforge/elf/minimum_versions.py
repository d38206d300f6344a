"""The oldest glibc and GCC libraries that can load some binaries, as conda requirements."""

import re
from collections.abc import Iterable

from rocforge.elf.glibc import OLDEST_GLIBC, Version, dotted, glibc_floor, parse_glibc
from rocforge.elf.linkage import Elf, highest_version
from rocforge.elf.lower_glibc import COMPAT_FLOOR, COMPAT_LIBRARY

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
