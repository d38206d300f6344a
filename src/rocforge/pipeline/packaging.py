"""Building recipes into the cache and the staging channel, several at once where they allow it."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rocforge.builders.base import Builder, BuildSite
from rocforge.builders.normalize import normalize_archive
from rocforge.channel.folder import add_to_folder
from rocforge.pipeline import glibc_floor
from rocforge.pipeline.reuse import Published
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.workspace import Workspace

# More would gain little, since pruning and compressing use every core, and each needs disk space.
_MOST_AT_ONCE = 4


def build_packages(
    recipes: Sequence[Recipe], builder: Builder, site: BuildSite, published: Published | None
) -> None:
    """Put each recipe's package into the site's channel. `recipes` are in build order."""
    add_to_folder(site.channel, [])
    _try_patches(recipes, builder, site)
    available = published.records if published else {}
    independent = [
        recipe
        for recipe in recipes
        if not recipe.has_environment
        and recipe.file_name not in available
        and not cache.use(_cached(recipe, site.settings))
    ]
    with _building_ahead(independent, builder, site) as ahead:
        for number, recipe in enumerate(recipes, 1):
            with site.progress.step(f"[{number}/{len(recipes)}] {recipe.stem}"):
                package = published and published.download(recipe.file_name, site.workspace.folder)
                if package:
                    site.progress.note("    taken from the channel")
                elif recipe.stem in ahead:
                    package = ahead[recipe.stem].result()
                package = package or _package(recipe, builder, site)
                glibc_floor.check_built(recipe, package, site.settings, site.progress)
                add_to_folder(site.channel, [package])


@contextmanager
def _building_ahead(
    recipes: Sequence[Recipe], builder: Builder, site: BuildSite
) -> Iterator[dict[str, Future[Path]]]:
    """Start on recipes that install nothing, and so need not wait for the packages under them."""
    if recipes:
        builder.prepare(site.settings, site.progress)
    # conda-build spends seconds asleep, so there is one more of it than there are jobs.
    pool = ThreadPoolExecutor(min(site.jobs + 1, _MOST_AT_ONCE))
    try:
        # Those with GPU code take longest. Started last, they would leave the other cores idle.
        ordered = sorted(recipes, key=lambda recipe: not (recipe.node and recipe.targets))
        yield {
            recipe.stem: pool.submit(_package_apart, recipe, builder, site, f"ahead-{number}")
            for number, recipe in enumerate(ordered)
        }
    finally:
        pool.shutdown(cancel_futures=True)


def _package_apart(recipe: Recipe, builder: Builder, site: BuildSite, name: str) -> Path:
    """Build in a folder that no other build uses, and show no progress."""
    folder = site.workspace.folder / name
    place = Workspace(folder, downloads=folder / "downloads")
    place.downloads.mkdir(parents=True)
    apart = replace(
        site, workspace=place, channel=folder / "channel", progress=Progress(io.StringIO())
    )
    add_to_folder(apart.channel, [])
    package = _package(recipe, builder, apart)
    cache.remove_tree(folder)
    return package


def _try_patches(recipes: Sequence[Recipe], builder: Builder, site: BuildSite) -> None:
    """conda-build would only find out once all that lies under the patched package is built."""
    patched = {
        recipe.node.name: recipe
        for recipe in recipes
        if recipe.node and recipe.is_patched and not cache.use(_cached(recipe, site.settings))
    }
    for name, recipe in patched.items():
        with site.progress.step(f"Trying the patches for {name}"):
            builder.try_patches(recipe, site)


def _package(recipe: Recipe, builder: Builder, site: BuildSite) -> Path:
    def make(folder: Path) -> None:
        normalize_archive(builder.build(recipe, site), recipe, folder / recipe.file_name, site.jobs)

    return cache.ensure(_cached(recipe, site.settings), make, site.progress) / recipe.file_name


def _cached(recipe: Recipe, settings: Settings) -> Path:
    return settings.cache / "packages" / recipe.stem
