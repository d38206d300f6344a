from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.options import takes_graph
from rocforge.ownership import require_folder
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.resolve.graph import Graph


@takes_graph()
def command(
    graph: "Graph",
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
) -> None:
    """Write ordinary conda recipes, one folder each, and list them in build order."""
    from rocforge.pipeline.render import render_standalone
    from rocforge.recipe.recipe import write_recipes
    from rocforge.sources.obtain import with_addressable_sources

    require_folder(output)
    graph = with_addressable_sources(graph, Settings.from_environment(), Progress())
    for folder in write_recipes(render_standalone(graph), output):
        print(folder)
