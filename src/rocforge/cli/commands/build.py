from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.options import Channel, Label, takes_graphs
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.resolve.graph import Graph


@takes_graphs
def command(
    graphs: "list[Graph]",
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The channel to add them to.")
    ] = Path("output"),
    builder: Annotated[
        str, typer.Option(metavar="NAME", help="conda-build or boa.")
    ] = "conda-build",
    jobs: Annotated[
        int | None,
        typer.Option("-j", "--jobs", metavar="N", envvar="MAX_JOBS", help="Compilers at once."),
    ] = None,
    channel: Channel = None,
    label: Label = "stable",
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Build on a Dask cluster, publishing to --channel."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Render, build, audit and smoke-test packages, and add them to a channel."""
    from rocforge.builders.conda_build import BUILDERS
    from rocforge.catalog.catalog import choose
    from rocforge.channel.index import parse_label
    from rocforge.channel.stores import open_store
    from rocforge.pipeline.cluster import Delivery, run_on_cluster
    from rocforge.pipeline.matrix import jobs_for
    from rocforge.pipeline.reuse import Published
    from rocforge.pipeline.run import Job, build

    if jobs is not None and jobs < 1:
        raise InputError(f"{jobs} is not a number of jobs.", "Choose 1 or more.")
    builder, label = choose(builder, BUILDERS, "builder"), parse_label(label)
    output, settings, progress = (
        output.expanduser().resolve(),
        Settings.from_environment(),
        Progress(),
    )
    store = None if channel is None else open_store(channel, settings, progress)

    if scheduler is not None:
        address = channel if channel and ":/" in channel else str(Path(channel or output).resolve())
        options = [f"--builder={builder}", *([f"--jobs={jobs}"] if jobs else [])]
        run_on_cluster(jobs_for(graphs), scheduler, Delivery(address, label, options), progress)
        if as_json:
            print_json({"channel": address})
        return

    packages: list[Path] = []
    for graph in graphs:
        if graph.supplier_reason:
            supplier = graph.platform.supplier
            progress.note(f"==> Using the {supplier} supplier. {graph.supplier_reason}")
        published = Published.read(store, graph.platform.rocm, label) if store else None
        packages += build(
            Job(graph, output, BUILDERS[builder], jobs or Job.jobs, published), settings, progress
        )
    _show(list(dict.fromkeys(packages)), output, graphs[-1], as_json)


def _show(packages: list[Path], output: Path, graph: "Graph", as_json: bool) -> None:
    if as_json:
        print_json({"channel": str(output), "packages": [str(path) for path in packages]})
        return
    print_table(
        ("PACKAGE", "     MB"), [(p.name, f"{p.stat().st_size / 1e6:7.1f}") for p in packages]
    )
    root = graph.root
    wanted = (root.product and root.product.install) or root.package
    print(f"\nInstall with: conda install -c {output.as_uri()} -c conda-forge {wanted}")
