"""MIOpen's recipes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from rocforge.binary.kernel_data import is_needed
from rocforge.build.carried import data_files
from rocforge.build.kit import Kit
from rocforge.build.recipe import Recipe
from rocforge.releases.plan import TargetSet
from rocforge.repack.order import Order
from rocforge.toolchain.measure import order_for

# The template's host requirements provide these.
_FROM_HOST = ("libbz2.so.*", "libz.so.*")


def recipes(kit: Kit) -> list[Recipe]:
    if not kit.plan.is_compiled("miopen"):
        return kit.repackaged("miopen")
    return [_compiled(kit, targets) for targets in kit.plan.target_sets]


def _compiled(kit: Kit, targets: TargetSet) -> Recipe:
    facts = kit.plan.facts_for("miopen")
    options = dict(facts["miopen_options"])
    if embedded := [name for name in facts["miopen_embedded"] if is_needed(name, targets)]:
        options["MIOPEN_EMBED_DB"] = ";".join(embedded)
    files = {
        **data_files("recipes/miopen/build.sh"),
        "options.txt": _lines(f"-D{name}={value}" for name, value in options.items()),
        "unneeded.txt": _lines(facts["miopen_unneeded"]),
        "added.txt": _lines(facts["miopen_added"]),
        "repack.json": _order(kit).to_json().encode(),
    }
    return kit.recipe(
        "miopen",
        "recipes/miopen/meta.yaml.j2",
        files,
        targets,
        uses_repack=True,
        # MIOpen installs the databases of every GPU, so even the widest set is filtered.
        keep=targets if kit.plan.request.prune else None,
        home="https://github.com/ROCm/MIOpen",
    )


def _order(kit: Kit) -> Order:
    """For the tree that build.sh stages. Through 5.1 MIOpen installs into a folder of its own."""
    part = kit.inventory.parts["miopen"]
    order = order_for(kit.plan, "miopen", [*part.external, *_FROM_HOST], part.private)
    supplied = [str(PurePosixPath("supplier", folder)) for folder in order.library_dirs]
    return replace(
        order,
        library_dirs=["miopen/lib", "lib", *supplied],
        include_dirs=["include", "miopen/include"],
    )


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
