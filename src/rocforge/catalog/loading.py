"""Putting the catalog together from the files beside the recipes and a site's own file."""

import functools
from collections import Counter
from dataclasses import replace
from pathlib import Path

from msgspec import ValidationError, structs

from rocforge.catalog.cards import CARDS, Card
from rocforge.catalog.catalog import Catalog
from rocforge.catalog.files import CatalogFile, read_catalog_file
from rocforge.catalog.model import Release, Supplier
from rocforge.catalog.rules import merge
from rocforge.catalog.targets import PROCESSORS, GpuTarget, sorted_targets
from rocforge.catalog.validation import validated
from rocforge.errors import InputError
from rocforge.resources import DATA
from rocforge.settings import Settings

_FILES = ("recipes/*.toml", "recipes/*/*.toml", "magma/*.toml")
_NOT_CATALOG = ("locks/*", "pyproject.toml")
_SEE_DOCS = "See docs/catalog.md."


def load_catalog() -> Catalog:
    """The built-in catalog, with the additions of the file that ROCFORGE_RULES names."""
    site_file = Settings.from_environment().rules
    return with_site_file(builtin_catalog(), site_file) if site_file else builtin_catalog()


@functools.cache
def builtin_catalog() -> Catalog:
    catalog = Catalog(0, (), {}, {}, {}, {}, tuple(CARDS), PROCESSORS, {}, ())
    for pattern in _FILES:
        for path in sorted(DATA.glob(pattern)):
            if not any(map(path.match, _NOT_CATALOG)):
                catalog = _extended(catalog, read_catalog_file(path))
    return validated(catalog, catalog.options_of_every_rule)


def with_site_file(catalog: Catalog, path: Path) -> Catalog:
    try:
        file = read_catalog_file(path.absolute())
        if file.product or file.options:
            raise InputError("It cannot add a product or an option, since those need code.")
        if file == CatalogFile(format=file.format):
            raise InputError("It has no [[rule]], and adds nothing else.")
        return validated(_extended(catalog, file), catalog.options_of_every_rule)
    except (OSError, ValueError, ValidationError) as error:
        raise InputError(f"Cannot read the rules in {path}: {error}.", _SEE_DOCS) from error
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.next_step or _SEE_DOCS) from error


def _extended(catalog: Catalog, file: CatalogFile) -> Catalog:
    """An entry of `file` takes the place of an earlier one that has the same name."""
    for name, count in Counter(rule.name for rule in file.rule).items():
        if count > 1:
            raise InputError(f"{count} rules are named {name!r}.", "Give each its own name.")
    releases = {(row.version, row.suppliers): row for row in (*catalog.releases, *file.release)}
    gpus = {GpuTarget.parse(name): entry for name, entry in file.gpu.items()}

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
        options=merge(catalog.options, file.options),
        rules=tuple({rule.name: rule for rule in (*catalog.rules, *file.rule)}.values()),
    )
