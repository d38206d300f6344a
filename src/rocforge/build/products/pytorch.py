"""PyTorch's recipes: libtorch once, and pytorch for each Python."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rocforge.build import hipify
from rocforge.build.carried import data_files
from rocforge.build.kit import Kit
from rocforge.build.mutexes import gpu_mutex_spec, release_mutex_spec
from rocforge.build.products.pytorch_options import Options
from rocforge.build.products.pytorch_preflight import preflight
from rocforge.build.pytorch_rocm import pytorch_rocm_recipes
from rocforge.build.recipe import Recipe
from rocforge.releases.plan import TargetSet
from rocforge.resources import DATA
from rocforge.toolchain.measure import order_for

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


def recipes(kit: Kit) -> list[Recipe]:
    options = Options.of(kit)
    source = replace(kit.sources["pytorch"], version=options.version)
    kit = replace(kit, sources={**kit.sources, "pytorch": source})
    # Every set compiles for all the targets, so after the first the objects come from ccache.
    return [
        recipe for targets in kit.plan.target_sets for recipe in _of_one_set(kit, options, targets)
    ] + pytorch_rocm_recipes(kit)


def _of_one_set(kit: Kit, options: Options, targets: TargetSet) -> list[Recipe]:
    plan = kit.plan
    files = _files(kit, options)
    mutexes = [release_mutex_spec(plan), gpu_mutex_spec(targets)]

    def recipe(python: str | None, **values: Any) -> Recipe:
        return kit.recipe(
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
            host=[*options.host(python or plan.pythons[-1]), kit.spec("magma"), *mutexes],
            **values,
        )

    common = kit.inventory.parts["pytorch"].requirements
    libtorch = recipe(
        None, name="libtorch", run=[*common, *options.links, *kit.requirements("pytorch", targets)]
    )
    exactly = f"libtorch {libtorch.version} {libtorch.build}"
    return [
        libtorch,
        *(recipe(v, run=[*common, *options.imports(v), exactly, *mutexes]) for v in plan.pythons),
    ]


def _files(kit: Kit, options: Options) -> dict[str, bytes]:
    facts = options.facts
    external = {*kit.inventory.parts["pytorch"].external, *facts["from_conda"]}
    carried = [*_FOLDER.glob("preludes/*.h"), *(_FOLDER / "patches" / p for p in options.patches)]
    return {
        **data_files(*(f"recipes/pytorch/{name}" for name in _SCRIPTS)),
        **{str(path.relative_to(_FOLDER)): path.read_bytes() for path in carried},
        "hipify.py": Path(hipify.__file__).read_bytes(),
        "repack.json": order_for(kit.plan, "pytorch", external, facts["private"])
        .to_json()
        .encode(),
    }
