"""MAGMA's recipes."""

import re

from rocforge.catalog.model import Profile
from rocforge.catalog.targets import GpuTarget
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Cost, Recipe
from rocforge.recipe.spec import (
    PackageSpec,
    compile_environment,
    data_files,
    our_requirements,
    repackaged,
)
from rocforge.recipe.templates import render_template
from rocforge.resolve.graph import Node

# When nothing is inlined, clang 15 gives each kernel the shared memory of the whole file, which is
# more than a GPU has. With that pass off, it inlines just the functions that use shared memory.
_UNOPTIMISED = "-O0 -mllvm -amdgpu-enable-lower-module-lds=false"


def recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    extra = _files_for_users(node)
    specs = _compiled(node, extra) if node.source else repackaged(node, extra)
    return [context.recipe(spec) for spec in specs]


def pass_for(gpu: GpuTarget) -> str:
    """Name the CMake target in which tune.cmake compiles this GPU's code."""
    return "magma_" + re.sub(r"\W", "_", str(gpu).replace("+", "on"))


def _files_for_users(node: Node) -> dict[str, bytes]:
    """What pkg-config and CMake's find_package read. MAGMA's own would name the build's folders."""
    templates = {
        "lib/pkgconfig/magma.pc": "magma/magma.pc.j2",
        "lib/cmake/magma/magma-config.cmake": "magma/magma-config.cmake",
        "lib/cmake/magma/magma-config-version.cmake": "recipes/common/config-version.cmake.j2",
    }
    return {
        path: render_template(template, component=node.component, version=node.version)
        for path, template in templates.items()
    }


def _compiled(node: Node, extra: dict[str, bytes]) -> list[PackageSpec]:
    files = data_files("magma/build.sh", "magma/tune.cmake", "magma/join.py", "magma/slowest.txt")
    files |= {f"extra/{path}": content for path, content in extra.items()}
    rows = [line.split() for line in files["slowest.txt"].decode().splitlines() if line[0] != "#"]
    costs = {
        f"{pass_for(gpu)}.dir/{source}": Cost(float(seconds))
        for gpu in node.platform.targets
        for source, seconds in rows
    }
    environment = compile_environment(node) | {"TARGET_FLAG": node.options["target_flag"]}
    if node.profile is Profile.QUICK:
        # Optimising the unrolled kernels at any level is what makes those files slow.
        environment["OPTIMISATION"], costs = _UNOPTIMISED, {}
    return [
        PackageSpec(
            node,
            targets,
            files,
            template="magma/meta.yaml.j2",
            environment=environment,
            host=["libblas", "liblapack", *our_requirements(node, targets)],
            costs=costs,
        )
        for targets in node.platform.target_sets
    ]
