"""The catalog: every release, product, source and rule that a request can draw on."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from rocforge.catalog.cards import Card
from rocforge.catalog.model import Component, ProductEntry, Release, Source, Supplier, System
from rocforge.catalog.rules import Options, Rule, apply_rules
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError

Name = TypeVar("Name", bound=str)


@dataclass(frozen=True)
class Catalog:
    revision: int
    releases: tuple[Release, ...]
    """Oldest first. A release has a second entry if Debian supplies it too."""
    systems: Mapping[str, System]
    products: Mapping[str, ProductEntry]
    components: Mapping[str, Component]
    sources: Mapping[str, Mapping[str, Source]]
    cards: tuple[Card, ...]
    processors: frozenset[str]
    options: Options
    """The value of each option before any rule has set it."""
    rules: tuple[Rule, ...]

    @property
    def release_names(self) -> list[str]:
        return list(dict.fromkeys(release.version.release for release in self.releases))

    @property
    def options_of_every_rule(self) -> Options:
        """The options if all rules applied at once: every folder and library that any names."""
        return apply_rules(self.options, self.rules)

    def supplied_by(self, supplier: Supplier) -> list[Release]:
        return [release for release in self.releases if supplier in release.suppliers]

    def release(self, version: RocmVersion, supplier: Supplier) -> Release | None:
        return next((row for row in self.supplied_by(supplier) if row.version == version), None)

    def system(self, text: str) -> System:
        return self.systems[choose(text, self.systems, "system")]

    def product(self, text: str) -> ProductEntry:
        return self.products[choose(text, self.products, "product")]


def choose(text: str, names: Iterable[Name], kind: str) -> Name:
    """The one of `names` that a person means by `text`, whatever its case and separators."""
    by_spelling = {_letters(name): name for name in names}
    if _letters(text) not in by_spelling:
        raise InputError(
            f"{text[:40]!r} is not a known {kind}.",
            f"Choose from {', '.join(by_spelling.values())}.",
        )
    return by_spelling[_letters(text)]


def _letters(name: str) -> str:
    return re.sub(r"[\s._:-]", "", name.lower())
