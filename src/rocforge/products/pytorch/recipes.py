"""PyTorch's recipes: libtorch once, and pytorch for each Python."""

from dataclasses import replace
from pathlib import Path

from rocforge.catalog.optional import optional_library
from rocforge.products.pytorch import hipify, own_tests
from rocforge.products.pytorch.metapackage import pytorch_rocm_recipes
from rocforge.products.pytorch.options import TorchOptions
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Cost, Recipe
from rocforge.recipe.spec import PackageSpec, data_files, mutexes_of, our_requirements
from rocforge.resolve.graph import Node
from rocforge.resolve.request import TargetSet
from rocforge.resources import DATA
from rocforge.suppliers.measure import repack_spec_for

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
    "prepare.sh",
    "tune.cmake",
    "unbundle.sh",
)
_IMPORTS = 'python -c "import torch; assert torch.version.hip and torch.cuda.has_magma"'


def recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    torch = TorchOptions.of(node)
    compiled = [
        recipe
        for targets in node.platform.target_sets
        for recipe in _of_one_set(node, torch, targets, context)
    ]
    return compiled + pytorch_rocm_recipes(node.platform)


def _of_one_set(
    node: Node, torch: TorchOptions, targets: TargetSet, context: RecipeContext
) -> list[Recipe]:
    mutexes = mutexes_of(node, targets)

    def host(python: str) -> list[str]:
        # ROCm itself is compiled against where it lies, in ROCM_PATH. That has no MAGMA, and no
        # MIOpen if we compile ours.
        ours = [dep.spec for dep in node.deps if dep.name == "magma" or dep.source]
        return [*torch.host(python), *ours, *mutexes]

    # Every set compiles for all the targets, so after the first the objects come from ccache.
    gpus = {"GPU_TARGETS": ",".join(map(str, node.platform.targets))}
    library = PackageSpec(
        node,
        targets,
        _files(node, torch),
        template="recipes/pytorch/meta.yaml.j2",
        name="libtorch",
        environment=gpus | torch.settings,
        # One libtorch serves every Python, so it never follows those that were asked for.
        host=host(node.default_python),
        run=[*node.info.requirements, *torch.links, *our_requirements(node, targets)],
        provenance={"left_out": torch.left_out | _lacking(node, targets), "cxx_abi": node.cxx_abi},
        costs=_costs(len(node.platform.targets)),
    )
    libtorch = context.recipe(library)
    exactly = f"libtorch {libtorch.version} {libtorch.build}"
    bindings = (
        replace(
            library,
            name=node.package,
            python=python,
            environment={**library.environment, "OWN_TESTS": ",".join(own_tests.SHIPPED)},
            host=host(python),
            run=[*node.info.requirements, *torch.imports(python), exactly, *mutexes],
            tests=[_IMPORTS],
            costs={},  # its objects come from ccache
        )
        for python in node.pythons
    )
    return [libtorch, *map(context.recipe, bindings)]


def _costs(gpus: int) -> dict[str, Cost]:
    """ninja comes to the slowest files last. These are 2.6's, and are alike in both profiles."""
    return {
        "torch_hip_kernels.dir": Cost(4 * gpus, files=246),
        "torch_python.dir": Cost(2, files=174),
    }


def _lacking(node: Node, targets: TargetSet) -> dict[str, str]:
    """Say what changes on each of the GPUs that one of ROCm's optional libraries does not serve."""
    return {
        f"{library.title} on {gpu}": f"It has no code for this GPU. {library.without_it}"
        for dep in node.deps
        if not dep.product and (library := optional_library(dep.name))
        for gpu in dep.info.unserved
        if gpu in targets
    }


def _files(node: Node, torch: TorchOptions) -> dict[str, bytes]:
    external = {*node.info.external, *torch.options["from_conda"]}
    preludes = sorted(_FOLDER.glob("preludes/*.h"))
    return {
        **data_files(*(f"recipes/pytorch/{name}" for name in _SCRIPTS)),
        **{str(path.relative_to(_FOLDER)): path.read_bytes() for path in preludes},
        "hipify.py": Path(hipify.__file__).read_bytes(),
        "repack.json": repack_spec_for(node, external, torch.options["private"]).to_json().encode(),
    }
