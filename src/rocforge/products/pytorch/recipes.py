"""PyTorch's recipes: libtorch once, and pytorch for each Python."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rocforge.products.pytorch import hipify
from rocforge.products.pytorch.metapackage import pytorch_rocm_recipes
from rocforge.products.pytorch.options import Options
from rocforge.products.pytorch.preflight import preflight
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.mutexes import gpu_mutex_spec, release_mutex_spec
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.vendored import data_files
from rocforge.resolve.plan import TargetSet
from rocforge.resources import DATA
from rocforge.suppliers.measure import repack_spec_for

__all__ = ["preflight", "recipes"]

_FOLDER = DATA / "recipes/pytorch"
_SCRIPTS = (
    "TorchConfig.cmake",
    "build.sh",
    "configure.sh",
    "configured.py",
    "jobs.sh",
    "launcher.sh",
    "package.py",
    "precompile.py",
    "tune.cmake",
    "unbundle.sh",
)


def recipes(context: RecipeContext) -> list[Recipe]:
    options = Options.of(context)
    source = replace(context.sources["pytorch"], version=options.version)
    context = replace(context, sources={**context.sources, "pytorch": source})
    # Every set compiles for all the targets, so after the first the objects come from ccache.
    return [
        recipe
        for targets in context.plan.target_sets
        for recipe in _of_one_set(context, options, targets)
    ] + pytorch_rocm_recipes(context)


def _of_one_set(context: RecipeContext, options: Options, targets: TargetSet) -> list[Recipe]:
    plan = context.plan
    files = _files(context, options)
    mutexes = [release_mutex_spec(plan), gpu_mutex_spec(targets)]

    def recipe(python: str | None, **values: Any) -> Recipe:
        return context.recipe(
            "pytorch",
            "recipes/pytorch/meta.yaml.j2",
            files,
            targets,
            python=python,
            uses_repack=True,
            provenance={"left_out": options.left_out, "cxx_abi": plan.request.cxx_abi},
            home="https://pytorch.org",
            licence_file="LICENSE",
            settings=options.settings,
            patches=[f"patches/{name}" for name in options.patches],
            # ROCm itself is compiled against where it lies, in ROCM_PATH.
            host=[*options.host(python or plan.pythons[-1]), context.spec("magma"), *mutexes],
            **values,
        )

    common = context.inventory.parts["pytorch"].requirements
    libtorch = recipe(
        None,
        name="libtorch",
        run=[*common, *options.links, *context.requirements("pytorch", targets)],
    )
    exactly = f"libtorch {libtorch.version} {libtorch.build}"
    return [
        libtorch,
        *(recipe(v, run=[*common, *options.imports(v), exactly, *mutexes]) for v in plan.pythons),
    ]


def _files(context: RecipeContext, options: Options) -> dict[str, bytes]:
    facts = options.facts
    external = {*context.inventory.parts["pytorch"].external, *facts["from_conda"]}
    carried = [*_FOLDER.glob("preludes/*.h"), *(_FOLDER / "patches" / p for p in options.patches)]
    return {
        **data_files(*(f"recipes/pytorch/{name}" for name in _SCRIPTS)),
        **{str(path.relative_to(_FOLDER)): path.read_bytes() for path in carried},
        "hipify.py": Path(hipify.__file__).read_bytes(),
        "repack.json": repack_spec_for(context.plan, "pytorch", external, facts["private"])
        .to_json()
        .encode(),
    }
