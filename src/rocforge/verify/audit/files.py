"""The files must be those that their package lists, at the sizes and hashes that it gives."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocforge.files import sha256_of
from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import is_named_like_a_library
from rocforge.verify.audit.effort import Skip
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.metadata import ListedFile


def check(evidence: Evidence) -> Iterator[Fault]:
    audited = evidence.audited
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
