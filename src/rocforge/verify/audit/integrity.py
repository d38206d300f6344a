"""The checks that files are whole, and are those that their package lists."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocforge.elf import headers as h
from rocforge.elf.image import Image, open_image
from rocforge.elf.rewrite import elf_problems
from rocforge.files import sha256_of
from rocforge.verify.audit.contents import Binary, is_named_like_a_library
from rocforge.verify.audit.evidence import Evidence, Fault, Skip, error, warning
from rocforge.verify.audit.subject import Kind, ListedFile, indexed_packages


def check_files(evidence: Evidence) -> Iterator[Fault]:
    audited = evidence.audited
    if audited.kind is Kind.FOLDER:
        yield from _check_indexed_packages(evidence)
    listing = audited.declared.listing
    if listing is None:
        if evidence.contents.binaries or evidence.layers:
            evidence.effort.skip(Skip.LISTING)
        return
    start = audited.inside(audited.start)
    for name, claims in listing.items():
        if start != "." and name != start and not name.startswith(f"{start}/"):
            continue
        path = audited.root / name
        if fault := _difference(evidence, path, claims):
            # Scripts and pip change conda-forge's data and Python files, which does ROCm no harm.
            is_library = is_named_like_a_library(path.name) and "/site-packages/" not in name
            report = warning if name in audited.declared.stock and not is_library else error
            cause, fact = fault
            yield report(path, f"{fact} Install or build {claims[0].package} again.", cause)
    if audited.kind is Kind.PACKAGE:
        contents = evidence.contents
        for path in (*(binary.path for binary in contents.binaries), *contents.code_files):
            if audited.inside(path) not in listing:
                message = "It is not in info/paths.json, so conda does not install it."
                yield error(path, f"{message} Build the package again.", "unlisted")


def _check_indexed_packages(evidence: Evidence) -> Iterator[Fault]:
    """In a channel, the index says of each package what a package says of its files."""
    start, archives = evidence.audited.start, evidence.contents.archives
    for folder in sorted({start, start / "linux-64", *(archive.parent for archive in archives)}):
        for path, claim in indexed_packages(folder).items():
            if fault := _difference(evidence, path, [claim]):
                message = "It is missing, or is not the file that the channel's index lists."
                yield error(path, f"{message} Publish or build it again.", fault[0])


def _difference(
    evidence: Evidence, path: Path, claims: Sequence[ListedFile]
) -> tuple[str, str] | None:
    """A cause and a sentence. Where packages overwrite each other, any one claim will do."""
    if not os.path.lexists(path):
        return "missing", "Its package lists it, but it is missing."
    if any(claim.size is None and claim.sha256 is None for claim in claims):
        return None
    real = evidence.audited.resolve(path)
    if real is None or not real.is_file():
        return "missing", "Its package lists a file, but this is a folder or a link to nothing."
    size = real.stat().st_size
    if all(claim.size not in (None, size) for claim in claims):
        return "size", f"It has {size:,} bytes, but its package lists {claims[0].size:,}."
    hashes = {claim.sha256 for claim in claims}
    if None in hashes:
        evidence.effort.skip(Skip.UNLISTED_HASHES)
        return None
    # Nothing else can tell that a value in a Tensile index has changed, and they are small.
    is_tensile_data = path.name.startswith("TensileLibrary") and path.suffix == ".dat"
    if not evidence.effort.thorough and not is_tensile_data:
        evidence.effort.skip(Skip.HASHES)
    elif not os.access(real, os.R_OK) or sha256_of(real) not in hashes:
        return "hash", "Its SHA-256 is not the one that its package lists."
    return None


# Binaries must be whole: patchelf, strip and interrupted copies all leave broken ones.

_MOST_SHOWN = 3
_SYSTEM_V, _GNU = 0, 3
_DT_INIT, _DT_FINI, _DT_FLAGS_1, _DF_1_PIE = 12, 13, 0x6FFFFFFB, 0x08000000
_PT_GNU_RELRO = 0x6474E552
_MOST_MEMORY = 16 * 2**30
"""More than any real library maps. Linux refuses to map more than the machine has."""


def check_soundness(evidence: Evidence) -> Iterator[Fault]:
    contents = evidence.contents
    for binary in contents.binaries:
        if problems := elf_problems(binary.path) or _refusals(binary):
            yield _broken(binary.path, problems)
        elif evidence.is_in_use(binary):
            contents.imports(binary)  # Damage to its tables is recorded in `contents.damaged`.
    for path, reason in contents.damaged.items():
        yield _broken(path, [reason])
    for path, actual in contents.misnamed.items():
        yield (warning if _is_a_bystander(evidence, path) else error)(
            path,
            f"It is named like a shared library, but it is {actual}. The loader refuses it. "
            "Install or build it again.",
            "misnamed",
        )


def _is_a_bystander(evidence: Evidence, path: Path) -> bool:
    """Debuggers and language runtimes ship libraries for other machines, and never load them."""
    audited = evidence.audited
    if audited.kind is Kind.ENVIRONMENT:
        name = audited.inside(path)
        is_from_pip = "/site-packages/" in name and name not in audited.declared.owned
        return is_from_pip or name in audited.declared.stock
    return audited.kind is Kind.SYSTEM


def _refusals(binary: Binary) -> list[str]:
    with open_image(binary.path) as image:
        return [*_header_refusals(image, binary), *_layout_refusals(image)]


def _header_refusals(image: Image, binary: Binary) -> Iterator[str]:
    version, system, abi_version, *padding = image.header.identity[6:]
    if (version, image.header.version) != (1, 1) or any(padding):
        yield "its ELF header is malformed"
    if system not in (_SYSTEM_V, _GNU) or abi_version > (3 if system == _GNU else 0):
        yield "it is made for another operating system"
    if is_named_like_a_library(binary.path.name):
        if image.header.type != h.ET_DYN or image.tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE:
            yield "it is not a shared library"
        elif not image.dynamic:
            yield "it has no dynamic section"


def _layout_refusals(image: Image) -> Iterator[str]:
    end = max((load.address + load.memory_size for load in image.loads), default=0)
    if image.header.type == h.ET_DYN and end > _MOST_MEMORY:
        yield "its segments do not fit in memory"
    if any(not load.flags & (h.PF_R | h.PF_X) for load in image.loads):
        yield "one of its segments cannot be read"
    protected = image.segment(_PT_GNU_RELRO)
    if protected and protected.address + protected.memory_size > end + 64 * h.PAGE:
        yield "the part to make read-only lies outside its segments"
    if image.header.machine == 21:
        return  # On POWER a function's address may be that of a descriptor.
    for tag in (_DT_INIT, _DT_FINI):
        if tag in image.tags:
            load = image.load_at(image.tags[tag], 1)
            if load is None or not load.flags & h.PF_X:
                yield "its start-up code is not in an executable segment"


def _broken(path: Path, problems: list[str]) -> Fault:
    shown = "; ".join(problem.rstrip(".") for problem in problems[:_MOST_SHOWN])
    return error(
        path,
        f"{shown[:1].upper()}{shown[1:]}. Loading it fails or crashes. Install it again; if you "
        "built it, look at what patchelf or strip did to it.",
        "broken",
    )
