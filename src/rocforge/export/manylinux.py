"""The platform tag: the oldest glibc whose distributions can load every binary."""

from collections.abc import Iterable, Sequence

from rocforge.elf.glibc import Version
from rocforge.elf.linkage import Elf, highest_version
from rocforge.elf.minimum_versions import minimum_versions, required_glibc
from rocforge.export.bundle import FROM_THE_SYSTEM

# An installer looks only at glibc, so the tag must also vouch for GCC's libraries. For each glibc,
# the newest symbol version that its distributions all have, according to auditwheel's policies.
# The rows past 2.39 are those of the GCC that was current when that glibc came out.
_PROMISED: dict[Version, dict[str, Version]] = {
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)},
    (2, 24): {"GLIBCXX": (3, 4, 22), "CXXABI": (1, 3, 10), "GCC": (4, 8, 0)},
    (2, 27): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)},
    (2, 31): {"GLIBCXX": (3, 4, 28), "CXXABI": (1, 3, 12), "GCC": (7, 0, 0)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)},
    (2, 35): {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)},
    (2, 39): {"GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15), "GCC": (14, 0, 0)},
    (2, 42): {"GLIBCXX": (3, 4, 34), "CXXABI": (1, 3, 15), "GCC": (15, 0, 0)},
    (2, 43): {"GLIBCXX": (3, 4, 35), "CXXABI": (1, 3, 17), "GCC": (16, 0, 0)},
}


def oldest_glibc(binaries: Sequence[Elf]) -> Version | None:
    """Return None if they need a GCC that no known glibc vouches for."""
    needs = (elf.version_needs.get(file, ()) for elf in binaries for file in FROM_THE_SYSTEM)
    of_gcc = [name for names in needs for name in names]
    for glibc, promised in _PROMISED.items():
        if all((highest_version(of_gcc, series) or ()) <= promised[series] for series in promised):
            return max(glibc, required_glibc(minimum_versions(binaries).values()))
    return None


def system_needs(binaries: Iterable[Elf]) -> list[str]:
    """Return what the system must have, like `glibc >=2.28` and `libstdcxx >=14` (GCC's)."""
    return [spec.removeprefix("__") for spec in minimum_versions(binaries).values()]


def platform_tag(binaries: Sequence[Elf]) -> str:
    glibc = oldest_glibc(binaries)
    return f"manylinux_{glibc[0]}_{glibc[1]}_x86_64" if glibc else "linux_x86_64"
