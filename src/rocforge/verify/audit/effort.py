"""How much an audit reads, and its account of what it left out."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

QUICK_DECOMPRESSION = 512 << 20
"""How many bytes of compressed bundles a quick audit verifies, which takes about two seconds."""


class Skip(Enum):
    """Each value tells the user what was not checked, given the number of cases."""

    HASHES = "the hashes of {} files; --thorough compares them"
    UNLISTED_HASHES = "the hashes of {} files, because their package lists none"
    DECOMPRESSION = "{} compressed bundles past their first header; --thorough decompresses them"
    LISTING = "missing or changed files, because there is no list of them"
    IMPORTS = "{} imported symbols, because libraries that may provide them are not here"
    KPACK = "the contents of {} kpack archives"


@dataclass
class Effort:
    thorough: bool
    scratch: Path | None
    """Where archives are unpacked and bundles are decompressed."""
    _decompressed: int = 0
    _skipped: Counter[Skip] = field(default_factory=Counter)

    def may_decompress(self, size: int) -> bool:
        """Whether to verify a compressed bundle in full. A refusal is counted as skipped."""
        if self.thorough or self._decompressed + size <= QUICK_DECOMPRESSION:
            self._decompressed += size
            return True
        self.skip(Skip.DECOMPRESSION)
        return False

    def skip(self, what: Skip, count: int = 1) -> None:
        self._skipped[what] += count

    @property
    def skipped(self) -> tuple[str, ...]:
        counts = ((what, self._skipped[what]) for what in Skip)
        return tuple(what.value.format(f"{count:,}") for what, count in counts if count)
