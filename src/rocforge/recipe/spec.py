"""What a product says of one of its packages. `RecipeContext` makes the recipe from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from rocforge.recipe.mutexes import gpu_mutex_spec, release_mutex_spec
from rocforge.recipe.recipe import Cost
from rocforge.resolve.graph import Node
from rocforge.resolve.request import TargetSet
from rocforge.resources import DATA
from rocforge.suppliers.measure import repack_spec_for

FRAME = "recipes/common/meta.yaml.j2"
"""The template that the others extend. By itself it has no build requirement."""


@dataclass(frozen=True)
class PackageSpec:
    node: Node
    targets: TargetSet | None
    """The set of GPUs that the package is for, or None if it serves every set."""
    files: Mapping[str, bytes]
    """What goes into the recipe's folder beside meta.yaml."""
    template: str = FRAME
    name: str | None = None
    """The package's name, if it is not the node's."""
    python: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables for the build script."""
    host: Sequence[str] = ()
    run: Sequence[str] | None = None
    """If None: what the node's files link, the packages under it, and the mutexes."""
    tests: Sequence[str] | None = None
    """Shell commands. If None, they check that the component's libraries are there."""
    installs_every_gpu: bool = False
    """Whether a compile installs data for GPUs that were not asked for, which must be pruned."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    costs: Mapping[str, Cost] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    """Anything else that `template` reads."""


def repackaged(node: Node, extra: Mapping[str, bytes] | None = None) -> list[PackageSpec]:
    """Packages that take a component from the supplier, and add the files in `extra` to it."""
    files = {
        **data_files("recipes/rocm/build.sh"),
        **{f"extra/{path}": content for path, content in (extra or {}).items()},
        "repack.json": repack_spec_for(node, node.info.external, node.info.private)
        .to_json()
        .encode(),
    }
    sets: Sequence[TargetSet | None] = node.platform.target_sets if node.info.gpu_code else [None]
    return [PackageSpec(node, targets, files) for targets in sets]


def mutexes_of(node: Node, targets: TargetSet | None) -> list[str]:
    return [release_mutex_spec(node.platform), *([gpu_mutex_spec(targets)] if targets else [])]


def our_requirements(node: Node, targets: TargetSet | None) -> list[str]:
    """The node's requirements that come from our own channel."""
    return [*(dep.spec for dep in node.deps), *mutexes_of(node, targets)]


def compile_environment(node: Node) -> dict[str, str]:
    """What a build script needs in order to compile with ROCm's CMake files.

    Every set compiles for all the targets, so after the first the objects come from ccache.
    """
    return {
        "GPU_TARGETS": ",".join(map(str, node.platform.targets)),
        "ROCM_CMAKE_DIRS": ",".join(node.options["cmake_dirs"]),
        "OPTIMISATION": "-O1" if node.profile == "quick" else "-O3",
    }


def data_files(*paths: str) -> dict[str, bytes]:
    """Files from beside the recipes, by their bare names."""
    return {PurePath(path).name: (DATA / path).read_bytes() for path in paths}
