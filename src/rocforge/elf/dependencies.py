"""Following what libraries link, to find all that must be shipped with them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.elf.glibc import is_glibc
from rocforge.elf.linkage import Elf, read_elf


@dataclass(frozen=True)
class Library:
    path: Path
    elf: Elf

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_elf(path))


Finder = Callable[[Library, Sequence[str]], Library | None]
"""Takes a library and the chain of sonames that ends in one which it links. Returns that one, or
None if something else will provide it."""


def follow_links(
    libraries: Mapping[str, Library], find: Finder
) -> tuple[dict[str, Library], frozenset[str]]:
    """Return what `libraries` need besides glibc and each other, directly or not.

    First come those that `find` found, by the names under which they are linked, and then the
    sonames that it left to others.
    """
    found: dict[str, Library] = {}
    left = set()
    waiting = [([name], library) for name, library in libraries.items()]
    while waiting:
        chain, user = waiting.pop()
        for soname in user.elf.needed:
            if is_glibc(soname) or soname in libraries or soname in found:
                continue
            if library := find(user, [*chain, soname]):
                found[soname] = library
                waiting.append(([*chain, soname], library))
            else:
                left.add(soname)
    return dict(sorted(found.items())), frozenset(left)
