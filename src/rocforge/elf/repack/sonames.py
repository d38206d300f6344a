"""The sonames under which private libraries are shipped."""

from rocforge.elf.repack.selection import Selection

_MARK = "-rocforge"


def shipped_as(soname: str) -> str:
    """LLVM's soname does not fix its symbols: conda-forge's build has fewer targets than Debian's.

    Under one soname, ld would take the copy in lib/, and the loader whichever was loaded first.
    """
    if soname.startswith("libLLVM") and _MARK not in soname:
        return soname.replace(".so", f"{_MARK}.so", 1)
    return soname


def private_sonames(selection: Selection) -> dict[str, str]:
    """Map each name of each private library, its own soname too, to the one that it is given."""
    return {
        known_as: shipped_as(library.elf.soname or name)
        for name, library in selection.private.items()
        for known_as in (name, library.elf.soname or name)
    }
