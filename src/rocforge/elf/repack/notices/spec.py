"""What a recipe knows of its package's contents before it is built: its notices.json."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

FILE = "notices.json"
OWN_LICENCE = "BSD-3-Clause"
OWN_LICENCE_FILE = "LICENSE.rocforge"
"""A recipe has this file if its package holds code of rocforge's own."""


@dataclass(frozen=True)
class NoticeSpec:
    package: str
    version: str
    component: str
    licence: str
    """The component's own licence, as an SPDX expression."""
    rocm: str
    licence_of: Mapping[str, str]
    """The licences of whatever else it may hold, by patterns of their names."""
    source: str | None = None
    """A sentence that says what was compiled. None if the supplier's files are repackaged."""
    purl: str | None = None
    compiled_in: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Where the compile takes other people's code from. See recipes/licences.toml."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))
