from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.options import takes_graph
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.resolve.graph import Graph


# The feedstock compiles against the /opt/rocm of an image, which is AMD's ROCm.
@takes_graph(supplier="amd")
def command(
    graph: "Graph",
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
    channel: Annotated[
        str | None, typer.Option(metavar="URL", help="The channel that has the ROCm packages.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Docker image with conda and this ROCm.")
    ] = None,
    maintainer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="On GitHub; may be repeated.")
    ] = None,
    upload_to: Annotated[
        str | None, typer.Option(metavar="OWNER[/label/NAME]", help="On Anaconda; else no uploads.")
    ] = None,
) -> None:
    """Write a feedstock for conda-smithy."""
    from rocforge.pipeline.feedstock import write_feedstock
    from rocforge.sources.obtain import with_addressable_sources

    graph = with_addressable_sources(graph, Settings.from_environment(), Progress())
    write_feedstock(graph.root, output, channel, image, maintainer or (), upload_to)
    print(f"Wrote {output}. Next, run `conda smithy rerender` in it.")
