"""The empty packages that keep an environment to one release and one set of GPUs."""

from collections.abc import Sequence

from rocforge.catalog.targets import set_label
from rocforge.recipe.recipe import Recipe, folder_name
from rocforge.recipe.templates import render_template
from rocforge.resolve.graph import Platform
from rocforge.resolve.naming import further_gpus
from rocforge.resolve.request import TargetSet

RELEASE_MUTEX = "rocforge-release"
GPU_MUTEX = "rocm-gfx"
# Version 1 also ruled out every PyTorch but ours, even beside MAGMA alone.
_GPU_MUTEX_VERSION = "2"
_NUMBERS_PER_TARGET = 100


def release_mutex_spec(platform: Platform) -> str:
    return f"{RELEASE_MUTEX} {platform.rocm.release} {platform.supplier}"


def gpu_mutex_spec(targets: TargetSet) -> str:
    return f"{GPU_MUTEX} {_GPU_MUTEX_VERSION} {set_label(targets)}"


def mutex_recipes(platform: Platform) -> list[Recipe]:
    recipes = [
        metapackage(
            RELEASE_MUTEX,
            platform.rocm.release,
            platform.supplier,
            summary="Keeps an environment to one ROCm release from one supplier",
        )
    ]
    for targets in platform.target_sets:
        label = set_label(targets)
        mutex = metapackage(
            GPU_MUTEX,
            _GPU_MUTEX_VERSION,
            label,
            summary="Keeps an environment to one set of AMD GPUs",
            # Left to itself, the solver then takes the most GPUs.
            number=_NUMBERS_PER_TARGET * further_gpus(targets),
            targets=targets,
            folder=folder_name(GPU_MUTEX, targets if targets != platform.targets else None),
        )
        recipes += [mutex, *_selectors(platform, targets)]
    return recipes


def metapackage(
    name: str,
    version: str,
    build: str,
    *,
    summary: str,
    number: int = 0,
    run: Sequence[str] = (),
    targets: TargetSet | None = None,
    folder: str | None = None,
) -> Recipe:
    """Its file is the same wherever it is built, so its name must say all that it holds."""
    meta = render_template(
        "recipes/common/metapackage.yaml.j2",
        name=name,
        version=version,
        build=build,
        number=number,
        run=run,
        summary=summary,
    )
    files = {"meta.yaml": meta}
    return Recipe(
        name, version, build, folder or name, files, targets=targets, has_environment=False
    )


def _selectors(platform: Platform, targets: TargetSet) -> list[Recipe]:
    """`conda update --all` forgets a build string that was asked for, but not a package."""
    processors = list(dict.fromkeys(target.processor for target in targets))
    if len(processors) > 1 and len(platform.target_sets) > 1:
        return []
    return [
        metapackage(
            f"rocm-{processor}",
            _GPU_MUTEX_VERSION,
            set_label(targets),
            summary=f"Chooses the ROCm packages for {processor}",
            # A set of its own is preferred to a wider one that was not pruned.
            number=int(len(processors) == 1),
            run=[gpu_mutex_spec(targets)],
            targets=targets,
        )
        for processor in processors
    ]
