"""Rules: each has a condition, a reason, and the build options that it sets."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from msgspec import Meta, field

from rocforge.catalog.model import Component, Entry, System
from rocforge.catalog.ranges import ANY_VERSION, VersionRange
from rocforge.catalog.version import RocmVersion

Options = Mapping[str, Any]
Text = Annotated[str, Meta(min_length=1)]


class Rule(Entry, frozen=True):
    name: Text
    reason: Text
    set: Options = field(default_factory=dict)
    rocm: VersionRange = ANY_VERSION
    version: VersionRange = ANY_VERSION
    """The versions of `product` that the rule is for."""
    os: tuple[str, ...] = ()
    not_os: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    supplier: tuple[str, ...] = ()
    product: tuple[str, ...] = ()

    def applies(
        self, rocm: RocmVersion, system: System, supplier: str, component: str, version: str
    ) -> bool:
        choices = (
            (system.name, self.os),
            (system.family, self.family),
            (supplier, self.supplier),
            (component, self.product),
        )
        return (
            rocm.full in self.rocm
            and version in self.version
            and system.name not in self.not_os
            and all(value in allowed for value, allowed in choices if allowed)
        )

    @property
    def condition(self) -> str:
        parts = {
            "ROCm": (str(self.rocm),) if self.rocm else (),
            "on": self.os,
            "except on": self.not_os,
            "family": self.family,
            "supplier": self.supplier,
            "for": self.product,
            "version": (str(self.version),) if self.version else (),
        }
        phrases = [f"{word} {' or '.join(values)}" for word, values in parts.items() if values]
        return ", ".join(phrases) or "always"


def apply_rules(defaults: Options, rules: Iterable[Rule]) -> Options:
    options = defaults
    for rule in rules:
        options = merge(options, rule.set)
    return options


def needs_of(component: Component, options: Options, linked: Iterable[str] = ()) -> list[str]:
    """Name the components that a package depends on: those declared, and those in `linked`."""
    name = component.name
    needs = dict.fromkeys([*component.needs, *options["needs"].get(name, ()), *linked])
    return [need for need in needs if need not in options["not_needed"].get(name, ())]


def merge(base: Any, change: Any) -> Any:
    """Tables merge, lists add up, and anything else is replaced. Neither argument is modified."""
    if isinstance(base, Mapping) and isinstance(change, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}
    if isinstance(base, list) and isinstance(change, list):
        return base + [item for item in change if item not in base]
    return change
