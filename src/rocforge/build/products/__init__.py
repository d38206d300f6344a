"""One module a product, named as in the release table, with `recipes(kit) -> list[Recipe]`."""

import importlib

from rocforge.build.kit import Kit
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.toolchain.suppliers import Supply


def preflight(kit: Kit, supply: Supply, settings: Settings, progress: Progress) -> None:
    """Before anything is built, each product with a `preflight` says what it would lack later."""
    for name in filter(kit.plan.is_compiled, kit.plan.products):
        if check := getattr(importlib.import_module(f"{__name__}.{name}"), "preflight", None):
            with progress.step(f"Checking that {name} can be built"):
                check(kit, supply, settings)
