"""The whole way from a graph to tested packages in a channel."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rocforge import __version__
from rocforge.builders.conda_build import Builder, BuildSite, object_costs
from rocforge.builders.ninja import Shard
from rocforge.channel.folder import add_to_folder, require_working_folder
from rocforge.channel.records import SUBDIR
from rocforge.channel.series import require_outranking
from rocforge.errors import CheckFailedError, InputError, MachineError, OutOfTimeError
from rocforge.ownership import require_writable_folder
from rocforge.pipeline import packaging
from rocforge.pipeline.cost import announce
from rocforge.pipeline.packaging import Published, build_packages
from rocforge.pipeline.render import (
    expected_records,
    refuse_ties,
    render,
    render_standalone,
    with_inputs,
)
from rocforge.pipeline.verification import verify_build
from rocforge.products import preflight
from rocforge.progress import Progress, duration
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Recipe, write_recipes
from rocforge.resolve.graph import Graph
from rocforge.settings import DATA, Settings
from rocforge.sources.git import last_commit
from rocforge.sources.obtain import with_addressable_sources, with_sources
from rocforge.suppliers import provide_rocm
from rocforge.suppliers.base import NoRocmError, RocmInstall, working_space
from rocforge.suppliers.measure import measure
from rocforge.system import cache
from rocforge.system.cache import require_usable_folders, workspace
from rocforge.verify.report import MadeBy, Report, read_report, write_report


@dataclass(frozen=True)
class Job:
    graph: Graph
    output: Path
    builder: Builder
    jobs: int
    published: Published | None = None
    full_sweep: bool = False


def build(job: Job, settings: Settings, progress: Progress) -> list[Path]:
    """Return the packages, which are in `job.output`. Whatever is already done is not redone."""
    require_usable_folders(settings)
    require_writable_folder(job.output)
    require_working_folder(job.output)
    with cache.in_use(settings):
        rocm, graph, recipes = _prepare(job, settings, progress)
        packages = [job.output / SUBDIR / recipe.file_name for recipe in recipes]
        verified = _passing_reports(packages, job.output)
        if len(verified) == len(packages) and not job.full_sweep:
            for recipe, package in zip(recipes, packages, strict=True):
                packaging.check_built(recipe, package, settings, progress)
            progress.note("==> Everything is already built and tested")
            return packages
        _require_outranking(job, recipes, progress)
        new = {r.node.name for r in recipes if r.node and r.file_name not in verified}
        for node in graph.products:
            if node.name in new:
                with progress.step(f"Checking that {node.name} can be built"):
                    preflight(node, rocm, settings)
        with _build_site(job, recipes, rocm, settings, progress) as site:
            _build_and_verify(job, graph, recipes, verified, site)
    return packages


def compile_shard(job: Job, shard: Shard, settings: Settings, progress: Progress) -> None:
    """Compile a share of the product's objects into ccache, and package none of it."""
    name = job.graph.root.name
    if not object_costs(job.graph.root):
        raise InputError(f"This {name} has no long compile to split.", "Leave out --shard.")
    if settings.object_cache_is_read_only:
        raise InputError(
            "A shard must be able to store its objects.", "Unset ROCFORGE_OBJECT_CACHE_READ_ONLY."
        )
    if not settings.object_cache:
        progress.note("warning: without ROCFORGE_OBJECT_CACHE, the objects stay on this machine.")
    require_usable_folders(settings)
    with cache.in_use(settings):
        rocm, graph, recipes = _prepare(job, settings, progress)
        # A product's first recipe compiles the objects of all its packages.
        recipe = next(each for each in recipes if each.node and each.node.name == name)
        if job.published and job.published.has_file(recipe.file_name):
            progress.note(f"==> The channel already has {recipe.stem}")
            return
        with progress.step(f"Checking that {name} can be built"):
            preflight(graph.root, rocm, settings)
        with _build_site(job, recipes, rocm, settings, progress) as site:
            build_packages(_in_host_of(recipe, recipes, graph), job.builder, site, job.published)
            with progress.step(f"Compiling shard {shard} of {recipe.stem}"):
                job.builder.compile_shard(recipe, site, shard)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Interrupt the work as Ctrl-C would, which loses no object and no finished package."""

    class TimeIsUp(KeyboardInterrupt):
        """Nothing on its way takes this for a failure and tries something else."""

    def interrupt(*_: object) -> None:
        raise TimeIsUp

    if seconds is None:
        yield
        return
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    except TimeIsUp:
        raise OutOfTimeError(
            f"Stopped after {duration(seconds)}, as --stop-after asked.",
            "The same command carries on from here.",
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _prepare(
    job: Job, settings: Settings, progress: Progress
) -> tuple[RocmInstall, Graph, list[Recipe]]:
    """Get the ROCm and the sources, and return the measured graph with its recipes."""
    announce(job.graph, progress)
    rocm = _provide(job, settings, progress)
    graph = with_sources(measure(with_inputs(job.graph), rocm, settings), settings, progress)
    packaging.check_supplied(graph, progress)
    return rocm, graph, render(graph, RecipeContext(job.builder.name, tool_requirements=()))


@contextmanager
def _build_site(
    job: Job, recipes: Sequence[Recipe], rocm: RocmInstall, settings: Settings, progress: Progress
) -> Iterator[BuildSite]:
    unbuilt = packaging.unbuilt(recipes, job.builder, settings, job.published)
    needed = working_space(job.graph, rocm.size, [each.node for each in unbuilt if each.node])
    with workspace(settings) as place:
        cache.require_space(place.folder, needed, "Building")
        yield BuildSite(rocm, place, place.folder / "staging", job.jobs, settings, progress)


def _in_host_of(recipe: Recipe, recipes: Sequence[Recipe], graph: Graph) -> list[Recipe]:
    """The recipes of what conda-build installs for `recipe`, which is all that a shard needs."""
    names = {requirement.split()[0] for requirement in recipe.host}
    earlier = recipes[: recipes.index(recipe)]
    if names.isdisjoint(each.name for each in earlier):
        return []
    named = [node for node in graph if node.package in names]
    needed = {each.name for node in named for each in (*node.all_deps, node)}
    return [
        each
        for each in earlier
        if each.targets in (None, graph.stack.targets)
        and (not each.node or each.node.name in needed)
    ]


def _provide(job: Job, settings: Settings, progress: Progress) -> RocmInstall:
    """Where the ROCm cannot be had, leave the recipes for a machine that has it."""
    try:
        return provide_rocm(job.graph, settings, progress)
    except NoRocmError as error:
        root, release = job.graph.root, job.graph.stack.rocm.release
        parent = job.output / "recipes" / f"{root.name}-rocm{release}"
        graph = with_addressable_sources(job.graph, settings, progress)
        write_recipes(render_standalone(graph), parent)
        recipe = f"For a machine that has ROCm {release}, the recipe is in {parent / root.package}"
        raise MachineError(error.cause, f"{error.next_step}\n{recipe}".strip()) from error


def _require_outranking(job: Job, recipes: Sequence[Recipe], progress: Progress) -> None:
    """Refuse now what would otherwise be refused after the compile, or never reach its users."""
    if (job.output / SUBDIR).is_dir():
        refuse_ties(recipes, add_to_folder(job.output, []), job.output)
    if job.published:
        require_outranking(job.published.indexes[0], expected_records(recipes), progress)


def _passing_reports(packages: Sequence[Path], output: Path) -> dict[str, Report]:
    """Return, by file name, the reports of those packages that `output` holds and that passed."""
    if not (present := [package for package in packages if package.is_file()]):
        return {}
    try:
        records = add_to_folder(output, [])
        reports = {package.name: read_report(package) for package in present}
    except InputError:
        return {}  # something was damaged, and building again replaces it
    passing = {}
    for name, report in reports.items():
        if not report or report.sha256 != records.get(name, {}).get("sha256"):
            continue
        # Testing it again without that GPU would pass, and wipe the verdict out.
        if failed := [gpu for gpu, verdict in report.verdicts.items() if not verdict.passed]:
            raise CheckFailedError(
                f"{name} has failed on a real {failed[0]}, as its report shows.",
                "Mend the package, or record a pass with `rocforge smoke --record`.",
            )
        if report.audit_passed and report.smoke_passed:
            passing[name] = report
    return passing


def _build_and_verify(
    job: Job,
    graph: Graph,
    recipes: Sequence[Recipe],
    verified: Mapping[str, Report],
    site: BuildSite,
) -> None:
    build_packages(recipes, job.builder, site, job.published)
    staged = [site.channel / SUBDIR / recipe.file_name for recipe in recipes]
    # A report counts only for the very bytes that were staged, which the cache may have made anew.
    records = add_to_folder(site.channel, [])
    same = {name: each for name, each in verified.items() if each.sha256 == records[name]["sha256"]}
    kept = {} if job.full_sweep else same
    reports = verify_build(graph, recipes, kept, site, full_sweep=job.full_sweep)
    targets = tuple(map(str, graph.stack.targets))
    head = last_commit(DATA)
    made_by = MadeBy(__version__, head[0] if head else None, job.builder.name, targets)
    for package in staged:
        report = reports[package.name]
        earlier = same.get(package.name) or replace(report, made_by=made_by)
        write_report(package, replace(report.merged_with(earlier), made_by=earlier.made_by))
    add_to_folder(job.output, staged)
