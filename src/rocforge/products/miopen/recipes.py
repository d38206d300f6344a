"""MIOpen's recipes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from rocforge.elf.kernel_data import is_needed
from rocforge.elf.repack.spec import RepackSpec
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.spec import (
    PackageSpec,
    compile_environment,
    data_files,
    our_requirements,
    repackaged,
)
from rocforge.resolve.graph import Node
from rocforge.resolve.request import TargetSet
from rocforge.suppliers.measure import repack_spec_for

_FROM_HOST = {"libbz2.so.*": "bzip2", "libz.so.*": "zlib"}


def recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    if not node.source:
        return [context.recipe(spec) for spec in repackaged(node)]
    return [context.recipe(_compiled(node, targets)) for targets in node.platform.target_sets]


def _compiled(node: Node, targets: TargetSet) -> PackageSpec:
    options = dict(node.options["miopen_options"])
    if embedded := [name for name in node.options["miopen_embedded"] if is_needed(name, targets)]:
        options["MIOPEN_EMBED_DB"] = ";".join(embedded)
    files = {
        **data_files("recipes/miopen/build.sh"),
        "options.txt": _lines(f"-D{name}={value}" for name, value in options.items()),
        "unneeded.txt": _lines(node.options["miopen_unneeded"]),
        "added.txt": _lines(node.options["miopen_added"]),
        "repack.json": _repack_spec(node).to_json().encode(),
    }
    return PackageSpec(
        node,
        targets,
        files,
        template="recipes/miopen/meta.yaml.j2",
        environment=compile_environment(node),
        host=[*_FROM_HOST.values(), *our_requirements(node, targets)],
        installs_every_gpu=True,  # its databases
    )


def _repack_spec(node: Node) -> RepackSpec:
    """For the tree that build.sh stages. Through 5.1 MIOpen installs into a folder of its own."""
    spec = repack_spec_for(node, [*node.info.external, *_FROM_HOST], node.info.private)
    supplied = [str(PurePosixPath("supplier", folder)) for folder in spec.library_dirs]
    return replace(
        spec,
        library_dirs=["miopen/lib", "lib", *supplied],
        include_dirs=["include", "miopen/include"],
    )


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
