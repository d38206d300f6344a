"""What a recipe asks to have repackaged: its repack.json."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True)
class RepackSpec:
    component: str
    libraries: Sequence[str]
    optional: Sequence[str]
    headers: Sequence[str]
    data: Mapping[str, Sequence[str]]
    licences: Sequence[str]
    library_dirs: Sequence[str]
    include_dirs: Sequence[str]
    system_dirs: Sequence[str]
    external: Sequence[str]
    """Patterns of the sonames that other packages provide."""
    private: Mapping[str, str]
    """Patterns of the sonames to bring along, each with the folders that hold its licence."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))
