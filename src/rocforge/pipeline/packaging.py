"""Building the recipes that neither the cache nor a channel has, in parallel where possible."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rocforge.builders.conda_build import CONDA_BUILD, Builder, BuildSite
from rocforge.builders.normalize import cut_archive, normalize_archive, wide_recipe_of
from rocforge.catalog.version import RocmVersion
from rocforge.channel.folder import add_to_folder
from rocforge.channel.index import STABLE, Index
from rocforge.channel.records import SUBDIR, Record, read_record
from rocforge.channel.stores import Store, read_index
from rocforge.elf.glibc import lowering_of, obstacles_in, parse_glibc, required_glibc
from rocforge.errors import BuildError
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe
from rocforge.repack.assemble import host_binaries
from rocforge.resolve.graph import GlibcFloor, Graph
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.archives import unpack
from rocforge.system.cache import Workspace, workspace
from rocforge.verify.report import report_path

_MOST_FILES_SHOWN = 12
# More would gain little, since pruning and compressing use every core, and each needs disk space.
_MOST_AT_ONCE = 4


@dataclass(frozen=True)
class Published:
    """The packages that a channel already has, and that therefore need not be built."""

    store: Store
    indexes: tuple[Index, ...]

    @classmethod
    def read(cls, store: Store, rocm: RocmVersion, label: str) -> Self:
        """A nightly may rest on stable packages."""
        labels = dict.fromkeys([label, STABLE])
        return cls(store, tuple(read_index(store, rocm, label) for label in labels))

    @property
    def records(self) -> dict[str, Record]:
        return {name: record for index in self.indexes for name, record in index.records.items()}

    def has_file(self, file_name: str) -> bool:
        return self._index_with(file_name) is not None

    def download(self, file_name: str, folder: Path) -> Path | None:
        if not (index := self._index_with(file_name)):
            return None
        package = self.store.download(index, file_name, folder)
        report_path(package).unlink(missing_ok=True)  # it is about to be proven here
        return package

    def _index_with(self, file_name: str) -> Index | None:
        """A file that is listed but gone, or of another size, has to be built and put back."""
        for index in self.indexes:
            if file_name in index.records and self.store.has_package(index, file_name):
                return index
        return None


def check_supplied(graph: Graph, progress: Progress) -> None:
    """Check the supplier's libraries, which is possible before anything is built."""
    if obstacles := [line for node in graph for line in node.info.glibc_obstacles]:
        _report_obstacles(
            f"The ROCm from {graph.stack.supplier}", obstacles, graph.stack.glibc, progress
        )


def check_built(recipe: Recipe, package: Path, settings: Settings, progress: Progress) -> None:
    """Check what a build compiled, whose imports are known only now."""
    node = recipe.node
    if not node or not node.stack.glibc.version or node.info.glibc_obstacles:
        return
    floor = parse_glibc(node.stack.glibc.version)
    if required_glibc(read_record(package)["depends"]) <= floor:
        return
    with workspace(settings) as place:
        unpack(package, place.folder)
        binaries = host_binaries(place.folder.rglob("*"))
        obstacles = obstacles_in({path.name: lowering_of(path, floor) for path in binaries})
    _report_obstacles(recipe.name, obstacles, node.stack.glibc, progress)


def _report_obstacles(
    subject: str, obstacles: Sequence[str], floor: GlibcFloor, progress: Progress
) -> None:
    """What keeps a package above the glibc floor is an error with --glibc, and else a warning."""
    lines = [f"{subject} cannot be lowered to glibc {floor}:", *obstacles[:_MOST_FILES_SHOWN]]
    if more := obstacles[_MOST_FILES_SHOWN:]:
        lines.append(f"... and {len(more)} more files.")
    cause = "\n  ".join(lines)
    if floor.is_required:
        raise BuildError(
            cause,
            "Leave out --glibc to get the lowest floor from 2.28 on that can be reached. "
            "docs/internals/elf.md says how to add a symbol.",
        )
    progress.note(f"warning: {cause}\n  The packages will require the glibc that they need.")


def unbuilt(
    recipes: Sequence[Recipe], builder: Builder, settings: Settings, published: Published | None
) -> list[Recipe]:
    """Return the recipes whose packages neither the cache nor the channel has."""
    listed = published.records if published else {}
    return [
        recipe
        for recipe in recipes
        if recipe.file_name not in listed and not cache.use(_cached(recipe, builder, settings))
    ]


def build_packages(
    recipes: Sequence[Recipe], builder: Builder, site: BuildSite, published: Published | None
) -> None:
    """Put each recipe's package into the site's channel. `recipes` are in build order."""
    add_to_folder(site.channel, [])
    to_build = unbuilt(recipes, builder, site.settings, published)
    _try_patches(to_build, builder, site)
    independent = [recipe for recipe in to_build if not recipe.has_environment]
    with _building_ahead(independent, builder, site) as ahead:
        for number, recipe in enumerate(recipes, 1):
            with site.progress.step(f"[{number}/{len(recipes)}] {recipe.stem}"):
                package = published and published.download(recipe.file_name, site.workspace.folder)
                if package:
                    site.progress.note("    taken from the channel")
                elif recipe.stem in ahead:
                    package = ahead[recipe.stem].result()
                package = package or _package(
                    recipe, builder, site, wide_recipe_of(recipe, recipes)
                )
                check_built(recipe, package, site.settings, site.progress)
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
    """Build in a folder that no other build uses, and show only that it is at work."""
    folder = site.workspace.folder / name
    place = Workspace(folder, downloads=folder / "downloads")
    place.downloads.mkdir(parents=True)
    apart = replace(
        site, workspace=place, channel=folder / "channel", progress=Progress(io.StringIO())
    )
    add_to_folder(apart.channel, [])
    with site.progress.working_on(recipe.stem):
        package = _package(recipe, builder, apart)
    cache.remove_tree(folder)
    return package


def _try_patches(recipes: Sequence[Recipe], builder: Builder, site: BuildSite) -> None:
    """conda-build would only find out once all that lies under the patched package is built.

    The catalog's own patches for the first compile are about to be applied anyway.
    """
    compiled = {each.node.name: each for each in recipes if each.node and each.node.source}
    for position, (name, recipe) in enumerate(compiled.items()):
        if recipe.is_patched and (position > 0 or (recipe.node and recipe.node.patches)):
            with site.progress.step(f"Trying the patches for {name}"):
                builder.try_patches(recipe, site)


def _package(recipe: Recipe, builder: Builder, site: BuildSite, wide: Recipe | None = None) -> Path:
    """Build a package, or cut it from that of `wide`, which is already in the site's channel."""

    def make(folder: Path) -> None:
        destination = folder / recipe.file_name
        if wide:
            whole, tree = site.channel / SUBDIR / wide.file_name, site.workspace.folder / "cut"
            cut_archive(whole, recipe, destination, tree, site.jobs)
        else:
            normalize_archive(builder.build(recipe, site), recipe, destination, site.jobs)

    entry = _cached(recipe, builder, site.settings)
    return cache.ensure(entry, make, site.progress) / recipe.file_name


def _cached(recipe: Recipe, builder: Builder, settings: Settings) -> Path:
    """The builder is no part of a package's name, but the one that was asked for must make it."""
    suffix = "" if builder.name == CONDA_BUILD.name else f".{builder.name}"
    return cache.cache_folder("packages", settings) / (recipe.stem + suffix)
