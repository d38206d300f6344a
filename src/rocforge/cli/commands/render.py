from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.options import takes_plan
from rocforge.errors import InputError

if TYPE_CHECKING:
    from rocforge.resolve.plan import Plan


@takes_plan
def command(
    plan: "Plan",
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
) -> None:
    """Write ordinary conda recipes, one folder each, and list them in build order."""
    from rocforge.pipeline.render import render_from_table
    from rocforge.recipe.recipe import write_recipes

    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is not a folder.", "Choose another --output.")
    for folder in write_recipes(render_from_table(plan), output):
        print(folder)
