"""From a plan to recipes, in the order in which they can be built."""

import importlib
from dataclasses import replace
from pathlib import Path

from rocforge.catalog.model import Source
from rocforge.files import sha256_of
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.mutexes import mutex_recipes
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.inventory import assume_inventory
from rocforge.resolve.plan import Plan
from rocforge.sources.obtain import describe_folder


def render(context: RecipeContext) -> list[Recipe]:
    recipes = mutex_recipes(context.plan)
    for name in context.inventory.parts:
        if name in context.plan.table.products:
            recipes += importlib.import_module(f"rocforge.products.{name}.recipes").recipes(context)
        else:
            recipes += context.repackaged(name)
    return recipes


def render_from_table(plan: Plan) -> list[Recipe]:
    """With the table's assumptions in place of measurements: needs no ROCm, network or conda."""
    sources = {name: _as_given(plan, name) for name in filter(plan.is_compiled, plan.products)}
    return render(RecipeContext(plan, assume_inventory(plan), sources))


def _as_given(plan: Plan, name: str) -> Source:
    source = plan.source_of(name)
    if source.debian:
        # Only apt knows the mirror, and a recipe needs a URL.
        return plan.table.sources[name][str(source.alternative)]
    if source.path and Path(source.path).is_dir():
        return describe_folder(name, source)
    return replace(source, sha256=sha256_of(Path(source.path))) if source.path else source
