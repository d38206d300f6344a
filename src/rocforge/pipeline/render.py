"""From a graph to recipes, in the order in which they can be built, or to a feedstock."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocforge.address import Address
from rocforge.channel.admission import SUMMARY
from rocforge.channel.records import Record
from rocforge.channel.series import nightly_date
from rocforge.errors import InputError
from rocforge.files import write_atomically
from rocforge.products import product_of
from rocforge.progress import Progress
from rocforge.recipe.base_packages import compat_recipe, mutex_recipes
from rocforge.recipe.context import RecipeContext, repackaged
from rocforge.recipe.doctor import doctor_recipe
from rocforge.recipe.recipe import CONFIG, Recipe, quote, render_template
from rocforge.recipe.tool import TOOL_REQUIREMENTS, tool_files, tool_recipe
from rocforge.resolve.graph import DEFAULT_TARGET, Graph, Node
from rocforge.resolve.identity import BuildString, is_tie, release_mutex_spec, with_number
from rocforge.settings import DATA
from rocforge.sources.obtain import Download
from rocforge.system.cache import digest


def render(graph: Graph, context: RecipeContext) -> list[Recipe]:
    own = [recipe for node in graph for recipe in recipes_of(node, context)]
    uses_compat = any(node.info.uses_glibc_compat for node in graph)
    compat = [compat_recipe(is_standalone=not context.builder)] if uses_compat else []
    return [*mutex_recipes(graph.stack), *compat, doctor_recipe(), *own]


def render_standalone(graph: Graph) -> list[Recipe]:
    """Recipes that plain conda-build can build, the repackaging tool's first."""
    return [tool_recipe(), *render(graph, RecipeContext())]


def recipes_of(node: Node, context: RecipeContext) -> list[Recipe]:
    if node.product:
        return product_of(node).make_recipes(node, context)
    return [context.recipe(spec) for spec in repackaged(node, _cmake_package(node))]


def _cmake_package(library: Node) -> dict[str, bytes]:
    """A program that only calls HIP needs no compiler. rocforge-hipcc has the other CMake files."""
    if library.name != "hip":
        return {}
    version = render_template("recipes/rocm/hip-config-version.cmake.j2", version=library.version)
    return {
        "lib/cmake/hip/hip-config.cmake": (DATA / "recipes/rocm/hip-config.cmake").read_bytes(),
        "lib/cmake/hip/hip-config-version.cmake": version,
    }


def with_inputs(graph: Graph) -> Graph:
    """Give each product of a freshly resolved graph the hash of its inputs.

    A package's own hash is known only once its ROCm has been measured. This one needs no ROCm, so
    that `matrix` can compare it with a channel's. It is the hash of the recipes that the catalog
    alone gives for the product and all under it, with one fixed GPU and Python.
    """
    stack = replace(graph.stack, targets=(DEFAULT_TARGET,), prune=True)
    fixed = graph.map(
        lambda node: replace(
            node, stack=stack, pythons=(node.default_python,) if node.pythons else ()
        )
    )
    stems = {node.name: [r.stem for r in recipes_of(node, RecipeContext())] for node in fixed}

    def with_hash(node: Node) -> Node:
        names = sorted(stem for each in (*node.all_deps, node) for stem in stems[each.name])
        return replace(node, inputs=digest(names)) if node.product else node

    return graph.map(with_hash)


def expected_records(recipes: Iterable[Recipe]) -> dict[str, Record]:
    """As much of each library's and product's record as ranks it in a channel, by file name."""
    return {
        recipe.file_name: {
            "name": recipe.name,
            "version": recipe.version,
            "build": recipe.build,
            "build_number": build.number,
            "depends": [release_mutex_spec(recipe.node.stack)],
            SUMMARY: {"rocm": recipe.node.stack.rocm.release},
        }
        for recipe in recipes
        if recipe.node and (build := BuildString.parse(recipe.build))
    }


def refuse_ties(recipes: Sequence[Recipe], built: Mapping[str, Record], folder: Path) -> None:
    """Refuse a build that solvers could not tell from one of those `built` in `folder`."""
    # What lies under a package ties first, and is the cause.
    for name, new in expected_records(recipes).items():
        # Two builds of a branch on one day have one version, and the later file is the newer.
        if name in built or nightly_date(new):
            continue
        for old_name, old in built.items():
            if (
                (old["name"], old["version"]) == (new["name"], new["version"])
                and is_tie(new["build"], old["build"])
                and set(new["depends"]) <= set(old["depends"])  # It has the same supplier.
            ):
                raise InputError(
                    f"{folder} has {old_name}, which was made from other inputs. {name} would "
                    "have the same build number, so `conda update` would not take it.",
                    "Build into another --output, or raise `revision` in your rules file. If only "
                    "the product that you named has changed, a higher --build-number will do. For "
                    "a --recipe, raise its `number`.",
                )


# A product's recipe as a feedstock that conda-smithy can lint and rerender.

_SETTINGS = "conda-forge.yml"
_UPLOAD_TARGET = re.compile(r"(?:anaconda://)?(\w[\w.-]*)(?:/label/(\w[\w.-]*))?/?", re.ASCII)


def write_feedstock(
    node: Node,
    downloads: Mapping[str, Download],
    folder: Path,
    channel: str | None,
    image: str | None,
    maintainers: Sequence[str],
    upload_to: str | None = None,
) -> None:
    """Write the product's recipe alone. `channel` must have the packages under it."""
    name, context = node.package, RecipeContext(None, TOOL_REQUIREMENTS, downloads)
    recipe = next(recipe for recipe in recipes_of(node, context) if recipe.folder == name)
    extra = render_template(
        "recipes/common/maintainers.yaml.j2", maintainers=maintainers or [f"conda-forge/{name}"]
    )
    pins = (DATA / CONFIG).read_text()
    if channel:
        address = Address(channel)
        if address.secrets:
            Progress().note(f"warning: the secrets of {address} are left out. Give them to the CI.")
        pins = pins.replace("  - conda-forge\n", f"  - {quote(address.public + ',conda-forge')}\n")
    if image:
        pins += f"\ndocker_image:\n  - {quote(image)}\n"
    if upload_to is not None:
        pins += f"\nchannel_targets:\n  - {quote(_channel_target(upload_to))}\n"
    files = {"meta.yaml": _following_its_number(recipe) + extra, CONFIG: pins.encode()}
    # No channel has the repackaging tool, so the feedstock brings its own.
    files |= {f"tool/{path}": content for path, content in tool_files().items()}
    replace(recipe, folder="recipe", files={**recipe.files, **files}).write(folder)

    if not os.path.lexists(folder / _SETTINGS):  # it is the maintainers' to edit
        settings = render_template(f"recipes/common/{_SETTINGS}.j2", uploads=upload_to is not None)
        write_atomically(folder / _SETTINGS, settings)


def _following_its_number(recipe: Recipe) -> bytes:
    """Return a meta.yaml whose file name changes when a maintainer raises `number`."""
    return recipe.files["meta.yaml"].replace(
        f"string: {recipe.build}".encode(),
        f"string: {with_number(recipe.build, '{{ PKG_BUILDNUM }}')}".encode(),
    )


def _channel_target(text: str) -> str:
    """Turn OWNER or OWNER/label/NAME into conda-smithy's "OWNER NAME"."""
    if not (match := _UPLOAD_TARGET.fullmatch(text.strip())):
        raise InputError(
            f"{text[:60]!r} is not an Anaconda account.", "Write OWNER or OWNER/label/NAME."
        )
    return f"{match[1]} {match[2] or 'main'}"
