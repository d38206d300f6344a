"""One module a product, named as in the release table, with `recipes(context) -> list[Recipe]`."""

import importlib

from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.settings import Settings
from rocforge.suppliers.provide import RocmInstall


def preflight(
    context: RecipeContext, supply: RocmInstall, settings: Settings, progress: Progress
) -> None:
    """Before anything is built, each product with a `preflight` says what it would lack later."""
    for name in filter(context.plan.is_compiled, context.plan.products):
        if check := getattr(
            importlib.import_module(f"{__name__}.{name}.recipes"), "preflight", None
        ):
            with progress.step(f"Checking that {name} can be built"):
                check(context, supply, settings)
