"""MIOpen's recipes."""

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
from rocforge.recipe.templates import render_template
from rocforge.resolve.graph import Node
from rocforge.resolve.request import TargetSet
from rocforge.resources import DATA
from rocforge.suppliers.measure import repack_spec_for

_FOLDER = DATA / "recipes/miopen"
# The run_exports of the host requirements bring these.
_FROM_HOST = ("libbz2.so.*", "libsqlite3.so.*", "libz.so.*", "libzstd.so.*")


def recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    if node.source:
        specs = [_compiled(node, targets) for targets in node.platform.target_sets]
    else:
        specs = repackaged(node)
    added = {**_support_library(), **_cmake_package(node)}
    return [context.recipe(replace(spec, files={**spec.files, **added})) for spec in specs]


def _support_library() -> dict[str, bytes]:
    paths = [_FOLDER / "adapt.py", *sorted((_FOLDER / "support").rglob("*"))]
    return {str(path.relative_to(_FOLDER)): path.read_bytes() for path in paths if path.is_file()}


def _cmake_package(node: Node) -> dict[str, bytes]:
    stem = "extra/lib/cmake/miopen/miopen-config"
    return {
        f"{stem}.cmake": (_FOLDER / "miopen-config.cmake").read_bytes(),
        f"{stem}-version.cmake": render_template(
            "recipes/common/config-version.cmake.j2", version=node.version
        ),
    }


def _compiled(node: Node, targets: TargetSet) -> PackageSpec:
    options = dict(node.options["miopen_options"])
    if embedded := [name for name in node.options["miopen_embedded"] if is_needed(name, targets)]:
        options["MIOPEN_EMBED_DB"] = ";".join(embedded)
    files = {
        **data_files("recipes/miopen/build.sh"),
        "options.txt": "".join(f"-D{name}={value}\n" for name, value in options.items()).encode(),
        "repack.json": _repack_spec(node).to_json().encode(),
    }
    return PackageSpec(
        node,
        targets,
        files,
        template="recipes/miopen/meta.yaml.j2",
        environment=compile_environment(node),
        host=[*node.options["miopen_host"], *our_requirements(node, targets)],
        installs_every_gpu=True,  # its databases
    )


def _repack_spec(node: Node) -> RepackSpec:
    """Describe the tree that build.sh stages. Through 5.1 MIOpen has a folder of its own there."""
    spec = repack_spec_for(node, [*node.info.external, *_FROM_HOST], node.info.private)
    supplied = [str(PurePosixPath("supplier", folder)) for folder in spec.library_dirs]
    return replace(
        spec,
        library_dirs=["miopen/lib", "lib", "host/lib", *supplied],
        include_dirs=["include", "miopen/include"],
    )
