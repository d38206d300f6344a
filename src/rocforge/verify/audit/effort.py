"""How much an audit reads, and its account of what it left out."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

QUICK_DECOMPRESSION = 512 << 20
"""How many bytes of compressed bundles a quick audit verifies, which takes about two seconds."""
QUICK_METADATA = 100 << 20
"""How many bytes of kernels' metadata it reads. MAGMA and its libraries for one GPU have less."""


class Skip(Enum):
    """Each value tells the user what was not checked, given the number of cases."""

    HASHES = "the hashes of {} files; --thorough compares them"
    UNLISTED_HASHES = "the hashes of {} files, because their package lists none"
    DECOMPRESSION = "{} compressed bundles past their first header; --thorough decompresses them"
    METADATA = "the kernels' metadata in {} code objects; --thorough reads it"
    LISTING = "missing or changed files, because there is no list of them"
    IMPORTS = "{} imported symbols, because libraries that may provide them are not here"
    KPACK = "the contents of {} kpack archives"


@dataclass
class Effort:
    thorough: bool
    scratch: Path | None
    """Where archives are unpacked and bundles are decompressed."""
    _spent: Counter[Skip] = field(default_factory=Counter)
    _skipped: Counter[Skip] = field(default_factory=Counter)

    def may_decompress(self, size: int) -> bool:
        """Whether to verify a compressed bundle in full. A refusal is counted as skipped."""
        return self._may_spend(size, QUICK_DECOMPRESSION, Skip.DECOMPRESSION)

    def may_read_metadata(self, size: int) -> bool:
        return self._may_spend(size, QUICK_METADATA, Skip.METADATA)

    def skip(self, what: Skip, count: int = 1) -> None:
        self._skipped[what] += count

    @property
    def skipped(self) -> tuple[str, ...]:
        counts = ((what, self._skipped[what]) for what in Skip)
        return tuple(what.value.format(f"{count:,}") for what, count in counts if count)

    def _may_spend(self, size: int, limit: int, what: Skip) -> bool:
        if self.thorough or self._spent[what] + size <= limit:
            self._spent[what] += size
            return True
        self.skip(what)
        return False
