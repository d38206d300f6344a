"""Checking that a catalog's entries refer to things that exist, so that none is ignored."""

from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from msgspec import structs
from packaging.licenses import canonicalize_license_expression

from rocforge.catalog.catalog import Catalog, choose
from rocforge.catalog.model import Release, Supplier
from rocforge.catalog.rules import Options, Rule
from rocforge.errors import InputError

# The values in these tables go to CMake or into the environment, so any scalar will do.
_FREE_FORM = ("_options", "_settings")
_KEYED_BY_COMPONENT = ("needs", "not_needed", "links")
_FOR_COMPILED_PRODUCTS = ("patches", "cmake_options")


def validated(catalog: Catalog, examples: Options) -> Catalog:
    """Return `catalog` with the names in it spelt as it defines them, or raise InputError.

    `examples` holds a value of the right type for each option.
    """
    for product, sources in catalog.sources.items():
        _require_known([product], catalog.products, "product")
        for key in sources:
            _check_source(product, key, catalog)
    catalog = replace(
        catalog,
        releases=tuple(_release(release, catalog) for release in catalog.releases),
        rules=tuple(_rule(rule, catalog, examples) for rule in catalog.rules),
    )
    _check_needs(catalog)
    _check_licences(catalog)
    return catalog


def _check_source(product: str, key: str, catalog: Catalog) -> None:
    siblings = catalog.sources[product]
    source, title = siblings[key], f'[source.{product}."{key}"]'
    if sum(map(bool, (source.url, source.git, source.debian, source.path, source.pypi))) != 1:
        raise InputError(f"{title} needs exactly one of url, git, debian, pypi and path.")
    if source.pypi and (lacking := [each for each in source.python if each not in source.wheels]):
        raise InputError(f"{title} needs the SHA-256 of its wheel for Python {lacking[0]}.")
    if source.submodules and not source.debian:
        raise InputError(f"{title} has submodules, which only a source from Debian can take.")
    if source.git and not source.commit:
        raise InputError(f"{title} needs a commit, which may be a tag or a branch.")
    if source.debian and not ({"suite", "package", "file"} <= set(source.debian) and source.sha256):
        raise InputError(f"{title} needs a sha256, and a suite, a package and a file in debian.")
    if catalog.products[product].per_python and not source.python:
        raise InputError(f"{title} needs python, the list of the versions that it supports.")
    _require_known(filter(None, [source.alternative]), siblings, "source")
    _require_known(source.works_with, catalog.products, "product")
    _require_files(source.patches)


def _release(release: Release, catalog: Catalog) -> Release:
    _require_known([*release.sources, *release.binaries], catalog.products, "product")
    _require_known(release.repackaged, release.binaries, "binary")
    for product, key in release.sources.items():
        _require_known([key], catalog.sources.get(product, ()), f"source of {product}")
    return structs.replace(release, os=catalog.system(release.os).name)


def _rule(rule: Rule, catalog: Catalog, examples: Options) -> Rule:
    families = sorted({system.family for system in catalog.systems.values()})
    try:
        if rule.version and not rule.product:
            raise InputError("It tests a version, so it must name the product.")
        _require_known(rule.set, examples, "option")
        for name, value in rule.set.items():
            _check_type(name, value, examples[name])
        for name in (*_KEYED_BY_COMPONENT, "dispensable", "with_gpu_code"):
            _require_known(rule.set.get(name, ()), catalog.components, "component")
        _require_files(map(Path, rule.set.get("patches", ())))
        for name in rule.set.keys() & _FOR_COMPILED_PRODUCTS:
            if not rule.product:
                raise InputError(f"It sets {name}, so it must name the product.")
            for product in rule.product:
                catalog.product(product)
        return structs.replace(
            rule,
            os=tuple(catalog.system(name).name for name in rule.os),
            not_os=tuple(catalog.system(name).name for name in rule.not_os),
            family=tuple(choose(name, families, "family") for name in rule.family),
            supplier=tuple(choose(name, Supplier, "supplier") for name in rule.supplier),
            product=tuple(choose(name, catalog.components, "product") for name in rule.product),
        )
    except InputError as error:
        raise InputError(f"Rule {rule.name!r}: {error.cause}", error.next_step) from None


def _check_type(name: str, value: Any, example: Any) -> None:
    if type(value) is not type(example):
        raise InputError(f"{name} must be a {type(example).__name__}.")
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        raise InputError(f"{name} must be a list of strings.")
    if isinstance(value, dict):
        for key, item in value.items():
            if not name.endswith(_FREE_FORM):
                usual = [] if name in _KEYED_BY_COMPONENT else next(iter(example.values()), "")
                _check_type(f"{name}.{key}", item, example.get(key, usual))
            elif not isinstance(item, int | float):
                _check_type(f"{name}.{key}", item, "")


def _check_needs(catalog: Catalog) -> None:
    added = catalog.options_of_every_rule["needs"]
    needs = {name: [*c.needs, *added.get(name, ())] for name, c in catalog.components.items()}
    for names in needs.values():
        _require_known(names, catalog.components, "component")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        loop = " needs ".join(reversed(error.args[1]))
        raise InputError(f"Components need each other in a loop: {loop}.") from None


def _check_licences(catalog: Catalog) -> None:
    own = {name: component.licence for name, component in catalog.components.items()}
    for name, licence in (own | catalog.options_of_every_rule["licence_of"]).items():
        try:
            is_canonical = canonicalize_license_expression(licence) == licence
        except ValueError:
            is_canonical = False
        if not is_canonical:
            raise InputError(
                f"The licence of {name}, {licence[:60]!r}, is not an SPDX expression.",
                "Write it like BSD-3-Clause AND MIT, or as LicenseRef-NAME.",
            )


def _require_known(names: Iterable[str], known: Iterable[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"{name[:40]!r} is not a known {kind}.", f"Choose from {', '.join(known)}."
            )


def _require_files(patches: Iterable[Path]) -> None:
    for patch in patches:
        if not patch.is_file():
            raise InputError(f"There is no patch at {patch}.")
