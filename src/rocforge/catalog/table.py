"""The release table, put together from the TOML files beside the recipes."""

import functools
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from rocforge.catalog.model import Component, Product, Release, Source, System
from rocforge.catalog.rules import Facts, Rule, merge
from rocforge.catalog.targets import parse_targets
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError
from rocforge.resources import DATA

RULES_FORMAT = 1
_FILES = ("recipes/*.toml", "recipes/*/*.toml", "magma/*.toml")


@dataclass(frozen=True)
class Table:
    releases: tuple[Release, ...]
    systems: Mapping[str, System]
    products: Mapping[str, Product]
    components: Mapping[str, Component]
    sources: Mapping[str, Mapping[str, Source]]
    facts: Facts
    rules: tuple[Rule, ...]

    def release(self, version: RocmVersion) -> Release:
        for release in self.releases:
            if release.version == version:
                return release
        known = ", ".join(release.version.release for release in self.releases)
        raise InputError(f"ROCm {version.release} is not a known release.", f"Choose from {known}.")

    def system(self, text: str) -> System:
        for system in self.systems.values():
            if _bare(system.name) == _bare(text):
                return system
        raise InputError(
            f"{text[:40]!r} is not a known system.", f"Choose from {', '.join(self.systems)}."
        )

    def product(self, text: str) -> Product:
        if product := self.products.get(text.strip().lower()):
            return product
        raise InputError(
            f"{text[:40]!r} is not something to build.", f"Choose from {', '.join(self.products)}."
        )

    def with_rules_from(self, path: Path) -> "Table":
        """Add a user's rules. One with the name of a built-in rule takes its place."""
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if str(document.get("format", RULES_FORMAT)) != str(RULES_FORMAT):
                raise ValueError(f"this rocforge reads format {RULES_FORMAT}")
            added = [self._user_rule(entry) for entry in document["rule"]]
        except KeyError:
            raise InputError(f"{path} has no [[rule]].", "See docs/releases.md.") from None
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read the rules in {path}: {error}.", "See docs/releases.md."
            ) from error
        rules = {rule.name: rule for rule in (*self.rules, *added)}
        return replace(self, rules=tuple(rules.values()))

    def _user_rule(self, entry: Mapping[str, Any]) -> Rule:
        if unknown := entry.keys() - {field.name for field in fields(Rule)}:
            raise ValueError(f"a rule cannot have {', '.join(sorted(unknown))}")
        if not all(isinstance(entry.get(key), str) and entry[key] for key in ("name", "reason")):
            raise ValueError("every rule needs a name and a reason")
        rule: Rule = _row(Rule, entry)
        for fact, value in rule.set.items():
            if fact not in self.facts:
                raise ValueError(f"rule {rule.name} sets {fact}, which is not a fact")
            if type(value) is not type(self.facts[fact]):
                raise ValueError(f"{fact} must be a {type(self.facts[fact]).__name__}")
        lists = (rule.os, rule.not_os, rule.family, rule.supplier, rule.product)
        if not all(isinstance(condition, tuple) for condition in lists):
            raise ValueError(f"rule {rule.name} needs lists for its conditions, except for rocm")
        return replace(
            rule,
            os=tuple(self.system(name).name for name in rule.os),
            not_os=tuple(self.system(name).name for name in rule.not_os),
        )


@functools.cache
def load_table() -> Table:
    document: dict[str, Any] = {}
    for pattern in _FILES:
        for path in sorted(DATA.glob(pattern)):
            if path.name != "pyproject.toml":
                document = merge(document, tomllib.loads(path.read_text(encoding="utf-8")))

    def named(row_type: type, section: str) -> dict[str, Any]:
        entries = sorted(document[section].items())
        return {name: _row(row_type, {"name": name, **entry}) for name, entry in entries}

    return Table(
        releases=tuple(map(_release, document["release"])),
        systems=named(System, "system"),
        products=named(Product, "product"),
        components=named(Component, "component"),
        sources={
            product: {key: _row(Source, entry) for key, entry in entries.items()}
            for product, entries in document["source"].items()
        },
        facts=document["facts"],
        rules=tuple(_row(Rule, entry) for entry in document["rule"]),
    )


def _release(entry: Mapping[str, Any]) -> Release:
    shared = {key: value for key, value in entry.items() if key not in ("debian", "tried")}
    parsed = {
        "version": RocmVersion.parse(entry["version"]),
        "targets": parse_targets(entry["targets"]),
        "debian": _release(shared | entry["debian"]) if "debian" in entry else None,
    }
    release: Release = _row(Release, {**entry, **parsed})
    return release


def _row(row_type: type, entry: Mapping[str, Any]) -> Any:
    return row_type(**{k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()})


def _bare(name: str) -> str:
    return re.sub(r"[\s._:-]", "", name.lower())
