"""Ranges of versions, as catalog files write them: ">=6.0,<7"."""

import re

from packaging.specifiers import SpecifierSet

_NUMBERS = re.compile(r"\d+(?:\.\d+)*")


class VersionRange:
    """Each bound is compared as precisely as it is written.

    So "==5.4" holds 5.4.2, "<=6.2" holds 6.2.4, and ">=6.4.1" holds 6.4.3 but not 6.4.0.
    A pre-release or a nightly counts as the version that it leads to.
    """

    def __init__(self, text: str = "") -> None:
        self._text = text.strip()
        self._bounds = SpecifierSet(text)

    def __contains__(self, version: str) -> bool:
        numbers = [*_NUMBERS.findall(version)[0].split("."), "0", "0"]
        return all(
            ".".join(numbers[: max(2, bound.version.removesuffix(".*").count(".") + 1)]) in bound
            for bound in self._bounds
        )

    def __bool__(self) -> bool:
        """Whether the range leaves any version out."""
        return bool(self._bounds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VersionRange) and self._bounds == other._bounds

    def __hash__(self) -> int:
        return hash(self._bounds)

    def __str__(self) -> str:
        return self._text


ANY_VERSION = VersionRange()
