"""Conditional facts: each a condition, a reason, and what it changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import SpecifierSet

from rocforge.catalog.model import Supplier, System
from rocforge.catalog.version import RocmVersion

Facts = Mapping[str, Any]


@dataclass(frozen=True)
class Rule:
    name: str
    reason: str
    set: Facts = field(default_factory=dict)
    rocm: str = ""
    os: tuple[str, ...] = ()
    not_os: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    supplier: tuple[str, ...] = ()
    product: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        SpecifierSet(self.rocm)

    def applies(self, rocm: RocmVersion, system: System, supplier: Supplier, product: str) -> bool:
        choices = (
            (system.name, self.os),
            (system.family, self.family),
            (supplier, self.supplier),
            (product, self.product),
        )
        return (
            rocm.release in SpecifierSet(self.rocm)
            and system.name not in self.not_os
            and all(value in allowed for value, allowed in choices if allowed)
        )

    @property
    def condition(self) -> str:
        parts = {
            "ROCm": (self.rocm,) if self.rocm else (),
            "on": self.os,
            "except on": self.not_os,
            "family": self.family,
            "supplier": self.supplier,
            "for": self.product,
        }
        phrases = [f"{word} {' or '.join(values)}" for word, values in parts.items() if values]
        return ", ".join(phrases) or "always"


def apply_rules(defaults: Facts, rules: Iterable[Rule]) -> Facts:
    facts = defaults
    for rule in rules:
        facts = merge(facts, rule.set)
    return facts


def merge(base: Any, change: Any) -> Any:
    """Tables merge, lists add up, and anything else is replaced. Neither argument is modified."""
    if isinstance(base, Mapping) and isinstance(change, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}
    if isinstance(base, list) and isinstance(change, list):
        return base + [item for item in change if item not in base]
    return change
