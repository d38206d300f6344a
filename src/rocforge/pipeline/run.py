"""The whole way from a plan to proven packages in a channel."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.builders.conda_build import Builder
from rocforge.builders.normalize import normalize_archive
from rocforge.channel.folder import add_to_folder
from rocforge.channel.records import SUBDIR
from rocforge.channel.repodata import REPODATA, records_in
from rocforge.errors import InputError, MachineError
from rocforge.pipeline.render import render, render_from_table
from rocforge.pipeline.reuse import Published
from rocforge.pipeline.verification import prove
from rocforge.products import preflight
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Recipe, write_recipes
from rocforge.resolve.plan import Plan, debian_releases
from rocforge.settings import Settings
from rocforge.sources.obtain import obtain_source
from rocforge.suppliers.measure import measure_inventory
from rocforge.suppliers.provide import NoRocmError, RocmInstall, provide_rocm
from rocforge.system import cache, housekeeping
from rocforge.system.workspace import require_usable_folders, workspace
from rocforge.verify.report import read_report, write_report

_SCRATCH_NEEDED = 2 * 10**9


@dataclass(frozen=True)
class Job:
    plan: Plan
    output: Path
    builder: str = "conda-build"
    jobs: int = len(os.sched_getaffinity(0))
    published: Published | None = None


def build(job: Job, settings: Settings, progress: Progress) -> list[Path]:
    """Return the packages, which are in `job.output`. Whatever is already done is not redone."""
    require_usable_folders(settings)
    require_folder(job.output)
    started = time.time()
    with housekeeping.in_use(settings):
        supply = _supply(job, settings, progress)
        context = _kit(job, supply, settings, progress)
        recipes = render(context)
        packages = [job.output / SUBDIR / recipe.file_name for recipe in recipes]
        if _are_proven(packages, job.output):
            progress.note("==> Everything is already built and tested")
            return packages
        preflight(context, supply, settings, progress)
        _make(job, recipes, supply, settings, progress)
    housekeeping.trim(settings, keep_since=started - 1)
    return packages


def _kit(job: Job, supply: RocmInstall, settings: Settings, progress: Progress) -> RecipeContext:
    plan = job.plan
    inventory = measure_inventory(plan, supply, settings)
    sources = {
        name: obtain_source(
            name, plan.source_of(name), plan.table.sources[name], settings, progress
        )
        for name in filter(plan.is_compiled, inventory.parts)
    }
    return RecipeContext(plan, inventory, sources, job.builder)


def require_folder(output: Path) -> None:
    nearest = next(folder for folder in (output, *output.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write packages into {nearest}.", "Choose another --output.")


def _supply(job: Job, settings: Settings, progress: Progress) -> RocmInstall:
    plan = job.plan
    try:
        return provide_rocm(plan, settings, progress)
    except NoRocmError as error:
        parent = job.output / "recipes" / f"{plan.product.name}-rocm{plan.rocm.release}"
        write_recipes(render_from_table(plan), parent)
        steps = [
            error.next_step,
            f"The recipe is ready in {parent / plan.package_name(plan.product.name)}",
            f"To build it, install ROCm {plan.rocm.release} and set ROCM_PATH, or set "
            "ROCFORGE_AMD_REPOSITORY to a mirror of AMD's repository and use SUPPLIER=amd.",
            f"ROCm {debian_releases(plan.table)} come from Debian and need no AMD repository.",
        ]
        raise MachineError(error.cause, "\n".join(filter(None, steps))) from error


def _are_proven(packages: Sequence[Path], output: Path) -> bool:
    if not all(package.is_file() for package in packages):
        return False
    try:
        add_to_folder(output, [])
        records = records_in(json.loads((output / SUBDIR / REPODATA).read_bytes()))
        reports = [read_report(package) for package in packages]
    except InputError:
        return False  # something was damaged, and building again replaces it
    return all(
        report
        and report.audit_passed
        and report.smoke_passed
        and report.sha256 == records[report.file]["sha256"]
        for report in reports
    )


def _make(
    job: Job, recipes: Sequence[Recipe], supply: RocmInstall, settings: Settings, progress: Progress
) -> None:
    with workspace(settings) as place:
        cache.require_space(place.folder, _SCRATCH_NEEDED, "Building")
        builder = Builder(job.builder, supply, place, job.jobs, settings, progress)
        staging = place.folder / "staging"
        add_to_folder(staging, [])
        _try_patches(recipes, builder, staging)
        for number, recipe in enumerate(recipes, 1):
            with progress.step(f"[{number}/{len(recipes)}] {recipe.stem}"):
                taken = job.published and job.published.download(recipe.file_name, place.folder)
                if taken:
                    progress.note("    taken from the channel")
                add_to_folder(staging, [taken or _package(recipe, builder, staging)])

        reports = prove(job.plan, recipes, staging, place.folder / "test", settings, progress)
        staged = [staging / SUBDIR / recipe.file_name for recipe in recipes]
        for package in staged:
            write_report(package, reports[package.name])
        add_to_folder(job.output, staged)


def _try_patches(recipes: Sequence[Recipe], builder: Builder, staging: Path) -> None:
    """conda-build would only find out once all that lies under the patched package is built."""
    patched = {
        recipe.provenance["component"]: recipe
        for recipe in recipes
        if any(name.startswith("patches/") for name in recipe.files)
        and not cache.use(_cached(recipe, builder.settings))
    }
    for name, recipe in patched.items():
        with builder.progress.step(f"Trying the patches for {name}"):
            builder.try_patches(recipe, staging)


def _package(recipe: Recipe, builder: Builder, staging: Path) -> Path:
    def make(folder: Path) -> None:
        normalize_archive(
            builder.build(recipe, staging), recipe, folder / recipe.file_name, builder.jobs
        )

    folder = cache.ensure(_cached(recipe, builder.settings), make, builder.progress)
    return folder / recipe.file_name


def _cached(recipe: Recipe, settings: Settings) -> Path:
    return settings.cache / "packages" / recipe.stem
