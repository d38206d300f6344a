"""Which libraries are glibc's, and which of its releases a binary needs."""

import re
from collections.abc import Iterable

from rocforge.elf.linkage import Elf, highest_version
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
    r"lib(?:c|m|mvec|dl|rt|pthread|util|resolv|anl|thread_db|BrokenLocale|c_malloc_debug)\.so\.\d"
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
