"""MAGMA's recipes."""

from dataclasses import replace

from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.templates import render_template
from rocforge.recipe.vendored import data_files


def recipes(context: RecipeContext) -> list[Recipe]:
    pkg_config = render_template(
        "magma/magma.pc.j2",
        component=context.plan.table.components["magma"],
        version=context.version("magma"),
    )
    if not context.plan.is_compiled("magma"):
        return context.repackaged("magma", extra={"lib/pkgconfig/magma.pc": pkg_config})

    files = data_files("magma/build.sh", "magma/tune.cmake", "magma/slowest.txt")
    files["extra/lib/pkgconfig/magma.pc"] = pkg_config
    rows = (line.split() for line in files["slowest.txt"].decode().splitlines() if line[0] != "#")
    costs = {source: float(seconds) for source, seconds in rows}
    # Every set compiles for all the targets, so after the first the objects come from ccache.
    return [
        replace(
            context.recipe(
                "magma",
                "magma/meta.yaml.j2",
                files,
                targets,
                home="https://icl.utk.edu/magma/",
                licence_file="COPYRIGHT",
            ),
            costs=costs,
        )
        for targets in context.plan.target_sets
    ]
