"""MIOpen's recipes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from rocforge.elf.kernel_data import is_needed
from rocforge.elf.repack.spec import RepackSpec
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.vendored import data_files
from rocforge.resolve.plan import TargetSet
from rocforge.suppliers.measure import repack_spec_for

# The template's host requirements provide these.
_FROM_HOST = ("libbz2.so.*", "libz.so.*")


def recipes(context: RecipeContext) -> list[Recipe]:
    if not context.plan.is_compiled("miopen"):
        return context.repackaged("miopen")
    return [_compiled(context, targets) for targets in context.plan.target_sets]


def _compiled(context: RecipeContext, targets: TargetSet) -> Recipe:
    facts = context.plan.facts_for("miopen")
    options = dict(facts["miopen_options"])
    if embedded := [name for name in facts["miopen_embedded"] if is_needed(name, targets)]:
        options["MIOPEN_EMBED_DB"] = ";".join(embedded)
    files = {
        **data_files("recipes/miopen/build.sh"),
        "options.txt": _lines(f"-D{name}={value}" for name, value in options.items()),
        "unneeded.txt": _lines(facts["miopen_unneeded"]),
        "added.txt": _lines(facts["miopen_added"]),
        "repack.json": _order(context).to_json().encode(),
    }
    return context.recipe(
        "miopen",
        "recipes/miopen/meta.yaml.j2",
        files,
        targets,
        uses_repack=True,
        # MIOpen installs the databases of every GPU, so even the widest set is filtered.
        keep=targets if context.plan.request.prune else None,
        home="https://github.com/ROCm/MIOpen",
    )


def _order(context: RecipeContext) -> RepackSpec:
    """For the tree that build.sh stages. Through 5.1 MIOpen installs into a folder of its own."""
    part = context.inventory.parts["miopen"]
    order = repack_spec_for(context.plan, "miopen", [*part.external, *_FROM_HOST], part.private)
    supplied = [str(PurePosixPath("supplier", folder)) for folder in order.library_dirs]
    return replace(
        order,
        library_dirs=["miopen/lib", "lib", *supplied],
        include_dirs=["include", "miopen/include"],
    )


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
