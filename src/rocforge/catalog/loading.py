"""Reading and checking the catalog: the files beside the recipes, and a site's own."""

import functools
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
from msgspec import ValidationError, field, structs
from packaging.licenses import canonicalize_license_expression

from rocforge.catalog.cards import CARDS, Card
from rocforge.catalog.model import (
    ANY_VERSION,
    Catalog,
    CatalogEntry,
    Component,
    ProductEntry,
    Release,
    Revision,
    Rule,
    Source,
    Supplier,
    System,
    VersionRange,
    choose,
)
from rocforge.catalog.options import KEYED_BY_COMPONENT, Table, merge
from rocforge.catalog.targets import PROCESSORS, GpuTarget, parse_targets, sorted_targets
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import DATA, Settings

FORMAT = 1
_FILES = ("recipes/*.toml", "recipes/*/*.toml", "magma/magma.toml")
_NOT_CATALOG = ("locks/*", "costs.toml", "pyproject.toml")
_SEE_DOCS = "See docs/catalog.md."

_LARGEST_FILE = 10**6
_MOST_RULES = 1000
_DEEPEST = 16
# tomllib takes time and memory by the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_DEEPEST}}}"""
)

_NAMED_BY_KEY = ("system", "product", "component")
# The values in these tables go to CMake or into the environment, so any scalar will do.
_FREE_FORM = ("_options", "_settings")
_LISTS_BY_COMPONENT = ("needs", "not_needed", "links")
_FOR_COMPILED_PRODUCTS = ("patches", "cmake_options")

# Reading one catalog file. The built-in files and a site's have the same form.


class GpuEntry(CatalogEntry, frozen=True):
    """A GPU that a site adds: the cards that have it, and the releases that serve it."""

    cards: tuple[str, ...] = ()
    rocm: VersionRange = ANY_VERSION


class CatalogFile(CatalogEntry, frozen=True):
    format: int | str = FORMAT
    revision: Revision = 0
    release: tuple[Release, ...] = ()
    system: Mapping[str, System] = field(default_factory=dict)
    product: Mapping[str, ProductEntry] = field(default_factory=dict)
    component: Mapping[str, Component] = field(default_factory=dict)
    source: Mapping[str, Mapping[str, Source]] = field(default_factory=dict)
    gpu: Mapping[str, GpuEntry] = field(default_factory=dict)
    options: Table = field(default_factory=dict)
    retired_options: Mapping[str, str] = field(default_factory=dict)
    rule: tuple[Rule, ...] = ()


def read_catalog_file(path: Path) -> CatalogFile:
    """Raise OSError or ValueError if the file is unreadable or is not laid out as it should be."""
    document = _read_toml(path)
    if str(document.get("format", FORMAT)) != str(FORMAT):
        raise ValueError(f"this rocforge reads format {FORMAT}")
    if isinstance(rules := document.get("rule"), list) and len(rules) > _MOST_RULES:
        raise ValueError(f"it has over {_MOST_RULES} rules")

    def parse(kind: type, text: object) -> object:
        if isinstance(text, kind):
            return text
        if not isinstance(text, str):
            raise TypeError(f"Expected `str`, got `{type(text).__name__}`")
        return path.parent / text if kind is Path else kind(text)

    with suppress(AttributeError, TypeError, KeyError):  # msgspec says where the shape is wrong
        _prepare(document, path.parent)
    return msgspec.convert(document, CatalogFile, dec_hook=parse)


def _read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:  # A pipe has no size to ask for.
        content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise ValueError("it is over 1 MB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        raise ValueError("it is not saved as UTF-8, which TOML requires") from None
    with suppress(RecursionError):
        if not _DEEP_KEY.search(text) and _depth(document := tomllib.loads(text)) <= _DEEPEST:
            return document
    raise ValueError(f"it is nested more than {_DEEPEST} deep")


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _prepare(document: dict[str, Any], folder: Path) -> None:
    """Spell out what the file leaves implicit, so that each table is one whole entry."""
    for section in _NAMED_BY_KEY:
        for name, entry in document.get(section, {}).items():
            entry["name"] = name
    for sources in document.get("source", {}).values():
        for source in sources.values():
            if "path" in source:
                source["path"] = str(folder / source["path"])
    for rule in document.get("rule", ()):
        for change in (rule.get("set", {}), rule.get("replace", {})):
            if isinstance(patches := change.get("patches"), list):
                change["patches"] = [str(folder / name) for name in patches]
    if "release" in document:
        document["release"] = [row for entry in document["release"] for row in _rows(entry)]


def _rows(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A [release.debian] table is a row of its own, which starts from the one that holds it."""
    debian = entry.pop("debian", None)
    yield _parsed(entry)
    if debian is not None:
        shared = {key: entry[key] for key in ("version", "targets", "os", "sources")}
        yield _parsed(shared | debian | {"suppliers": [Supplier.DEBIAN]})


def _parsed(row: dict[str, Any]) -> dict[str, Any]:
    for key in ("version", "targets"):
        if not isinstance(row.get(key), str):
            raise ValueError(f'a [[release]] needs its {key} as text, like {key} = "..."')
    try:
        version, targets = RocmVersion.parse(row["version"]), parse_targets(row["targets"])
    except InputError as error:
        raise ValueError(error.cause.removesuffix(".")) from None
    return row | {"version": version, "targets": targets}


# Checking that a catalog's entries refer to things that exist, so that none is ignored.


def validated(catalog: Catalog, examples: Table) -> Catalog:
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
    if source.pypi and bool(source.sha256) == bool(source.wheels):
        raise InputError(f"{title} needs either the sha256 of its source archive, or wheels.")
    if source.wheels and (lacking := [each for each in source.python if each not in source.wheels]):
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


def _rule(rule: Rule, catalog: Catalog, examples: Table) -> Rule:
    families = sorted({system.family for system in catalog.systems.values()})
    try:
        if rule.version and not rule.product:
            raise InputError("It tests a version, so it must name the product.")
        for name, value in (*rule.replace.items(), *rule.set.items()):
            if name not in catalog.retired_options:
                _require_known([name], examples, "option")
                _check_type(name, value, examples[name])
        for name in (*_LISTS_BY_COMPONENT, "dispensable", "with_gpu_code"):
            _require_known(rule.changes.get(name, ()), catalog.components, "component")
        _require_files(map(Path, rule.changes.get("patches", ())))
        for name in rule.changes.keys() & _FOR_COMPILED_PRODUCTS:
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


def _without_effect(rule: Rule, catalog: Catalog) -> Iterator[str]:
    """Say what a rule asks for in vain. Earlier releases took such rules, so it is no error."""
    for name, versions in (("rocm", rule.rocm), ("version", rule.version)):
        if versions.is_empty:
            yield f'never applies, because no version is in {name} = "{versions}".'
    systems = (catalog.systems[name] for name in rule.os if name not in rule.not_os)
    if rule.os and not any(system.family in rule.family or not rule.family for system in systems):
        yield "never applies, because its `not_os` or `family` rules out each `os`."
    for name, value in rule.changes.items():
        if reason := catalog.retired_options.get(name):
            yield f"sets {name}, which has no effect. {reason}"
        elif rule.product:
            readers = value if name in KEYED_BY_COMPONENT else [catalog.option_owners.get(name)]
            if others := [each for each in readers if each and each not in rule.product]:
                yield f"sets {name} for {others[0]} in vain, because its `product` leaves that out."


def _check_type(name: str, value: Any, example: Any) -> None:
    if type(value) is not type(example):
        raise InputError(f"{name} must be a {type(example).__name__}.")
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        raise InputError(f"{name} must be a list of strings.")
    if isinstance(value, dict):
        for key, item in value.items():
            if not name.endswith(_FREE_FORM):
                usual = [] if name in _LISTS_BY_COMPONENT else next(iter(example.values()), "")
                _check_type(f"{name}.{key}", item, example.get(key, usual))
            elif not isinstance(item, int | float):
                _check_type(f"{name}.{key}", item, "")


def _check_needs(catalog: Catalog) -> None:
    added = catalog.options_of_every_rule.needs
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
    for name, licence in {**own, **catalog.options_of_every_rule.licence_of}.items():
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


# Putting the catalog together from the files beside the recipes and a site's own file.


def load_catalog() -> Catalog:
    """The built-in catalog, with the additions of the file that ROCFORGE_RULES names."""
    site_file = Settings.from_environment().rules
    return with_site_file(builtin_catalog(), site_file) if site_file else builtin_catalog()


@functools.cache
def builtin_catalog() -> Catalog:
    catalog = Catalog(0, (), {}, {}, {}, {}, CARDS, frozenset(PROCESSORS), {}, (), {}, {})
    for pattern in _FILES:
        for path in sorted(DATA.glob(pattern)):
            if not any(map(path.match, _NOT_CATALOG)):
                catalog = _extended(catalog, read_catalog_file(path))
    return validated(catalog, catalog.options_of_every_rule.table)


def with_site_file(catalog: Catalog, path: Path) -> Catalog:
    try:
        file = read_catalog_file(path.absolute())
        if file.product or file.options or file.retired_options:
            raise InputError("It cannot add a product or an option, since those need code.")
        if file == CatalogFile(format=file.format):
            raise InputError("It has no [[rule]], and adds nothing else.")
        extended = validated(_extended(catalog, file), catalog.options_of_every_rule.table)
    except (OSError, ValueError, ValidationError) as error:
        raise InputError(f"Cannot read the rules in {path}: {error}.", _SEE_DOCS) from error
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.next_step or _SEE_DOCS) from error
    own = {rule.name for rule in file.rule}
    for rule in extended.rules:
        if rule.name in own:
            for reason in _without_effect(rule, extended):
                _warn_once(f"{path}: Rule {rule.name!r} {reason}")
    return extended


@functools.cache
def _warn_once(text: str) -> None:
    """One command may load the catalog several times."""
    Progress().note(f"warning: {text}")


def _extended(catalog: Catalog, file: CatalogFile) -> Catalog:
    """An entry of `file` takes the place of an earlier one that has the same name."""
    for name, count in Counter(rule.name for rule in file.rule).items():
        if count > 1:
            raise InputError(f"{count} rules are named {name!r}.", "Give each its own name.")
    releases = {(row.version, row.suppliers): row for row in (*catalog.releases, *file.release)}
    gpus = {GpuTarget.parse(name): entry for name, entry in file.gpu.items()}
    declared = file.options.keys() - catalog.defaults.keys()
    owners = {option: product for option in declared for product in file.product}

    def with_gpus(release: Release) -> Release:
        # Debian's packages are locked, so the GPUs that they serve are known.
        if Supplier.DEBIAN in release.suppliers:
            return release
        added = [gpu for gpu, entry in gpus.items() if release.version.full in entry.rocm]
        return structs.replace(release, targets=sorted_targets([*release.targets, *added]))

    return replace(
        catalog,
        revision=catalog.revision + file.revision,
        releases=tuple(sorted(map(with_gpus, releases.values()), key=lambda row: row.version)),
        systems={**catalog.systems, **file.system},
        products=dict(sorted({**catalog.products, **file.product}.items())),
        components=dict(sorted({**catalog.components, **file.component}.items())),
        sources=merge(catalog.sources, file.source),
        cards=(*catalog.cards, *(Card(name, gpu) for gpu in gpus for name in gpus[gpu].cards)),
        processors=catalog.processors | {gpu.processor for gpu in gpus},
        defaults=merge(catalog.defaults, file.options),
        option_owners={**catalog.option_owners, **owners},
        retired_options={**catalog.retired_options, **file.retired_options},
        rules=tuple({rule.name: rule for rule in (*catalog.rules, *file.rule)}.values()),
    )
