"""`pytorch-rocm`, the package that users ask for. docs/install.md says what it does."""

from dataclasses import replace

from rocforge.catalog.targets import GpuTarget, set_label
from rocforge.recipe.mutexes import gpu_mutex_spec, metapackage
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.spec import data_files
from rocforge.resolve.graph import Platform
from rocforge.resolve.request import TargetSet

NAME = "pytorch-rocm"
_ARCH = "__amdgpu_arch"
_REVISION = 1
"""Raise this whenever the package's content changes, since a published file never does."""
_NUMBERS_PER_REVISION = 10
_SCRIPTS = ("recipes/pytorch-rocm/post-link.sh", "recipes/pytorch-rocm/pre-unlink.sh")


def pytorch_rocm_recipes(platform: Platform) -> list[Recipe]:
    """One build for any machine, and a preferred one for each GPU that the client can recognise."""
    recipes = [_build(platform, "any", "for AMD GPUs", folder=NAME)]
    for targets in platform.target_sets:
        processors = list(dict.fromkeys(target.processor for target in targets))
        if len(processors) == 1 or len(platform.target_sets) == 1:
            recipes += [_for_gpu(platform, GpuTarget(name), targets) for name in processors]
    return recipes


def _for_gpu(platform: Platform, gpu: GpuTarget, targets: TargetSet) -> Recipe:
    is_alone = all(target.processor == gpu.processor for target in targets)
    recipe = _build(
        platform,
        set_label(targets) if is_alone else f"{gpu}_in_{set_label(targets)}",
        f"for {gpu}",
        folder=f"{NAME}-{gpu}",
        # A set of its own is preferred to a wider one that was not pruned.
        preference=2 if is_alone else 1,
        # The mutex does not need the GPU itself, or a login node could not choose another's set.
        needs=(f"{_ARCH} =={'.'.join(map(str, gpu.version))}", gpu_mutex_spec(targets)),
        targets=targets,
    )
    return replace(recipe, required_gpu=gpu)


def _build(
    platform: Platform,
    label: str,
    purpose: str,
    *,
    folder: str,
    preference: int = 0,
    needs: tuple[str, ...] = (),
    targets: TargetSet | None = None,
) -> Recipe:
    number = _NUMBERS_PER_REVISION * _REVISION + preference
    # Any version, Python, profile and supplier will do, so every build makes this very file.
    recipe = metapackage(
        NAME,
        platform.rocm.release,
        f"{platform.rocm.tag}_{label}_{number}",
        summary=f"PyTorch and the ROCm under it, {purpose}",
        number=number,
        run=[*needs, f"pytorch * {platform.rocm.tag}_*"],
        targets=targets,
        folder=folder,
    )
    return replace(recipe, files={**recipe.files, **data_files(*_SCRIPTS)})
