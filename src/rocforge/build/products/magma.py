"""MAGMA's recipes."""

from dataclasses import replace

from rocforge.build.carried import data_files
from rocforge.build.kit import Kit
from rocforge.build.recipe import Recipe
from rocforge.build.templates import render_template


def recipes(kit: Kit) -> list[Recipe]:
    pkg_config = render_template(
        "magma/magma.pc.j2",
        component=kit.plan.table.components["magma"],
        version=kit.version("magma"),
    )
    if not kit.plan.is_compiled("magma"):
        return kit.repackaged("magma", extra={"lib/pkgconfig/magma.pc": pkg_config})

    files = data_files("magma/build.sh", "magma/tune.cmake", "magma/slowest.txt")
    files["extra/lib/pkgconfig/magma.pc"] = pkg_config
    rows = (line.split() for line in files["slowest.txt"].decode().splitlines() if line[0] != "#")
    costs = {source: float(seconds) for source, seconds in rows}
    # Every set compiles for all the targets, so after the first the objects come from ccache.
    return [
        replace(
            kit.recipe(
                "magma",
                "magma/meta.yaml.j2",
                files,
                targets,
                home="https://icl.utk.edu/magma/",
                licence_file="COPYRIGHT",
            ),
            costs=costs,
        )
        for targets in kit.plan.target_sets
    ]
