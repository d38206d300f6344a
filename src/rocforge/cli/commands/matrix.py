from functools import partial
from typing import Annotated, Any

import typer

from rocforge.cli.options import (
    Arch,
    Channel,
    From,
    Glibc,
    Label,
    ProfileName,
    Pythons,
    SupplierName,
    Versions,
)
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import InputError
from rocforge.progress import Progress


def command(
    what: Annotated[
        list[str] | None, typer.Argument(metavar="[WHAT]...", help="By default, everything.")
    ] = None,
    rocm: Annotated[str, typer.Option(metavar="LIST", help="ROCm releases, or all.")] = "all",
    arch: Arch = None,
    supplier: SupplierName = None,
    origin: From = None,
    profile: ProfileName = "release",
    python: Pythons = None,
    versions: Versions = None,
    glibc: Glibc = None,
    channel: Channel = None,
    label: Label = "stable",
    as_json: JsonFlag = False,
) -> None:
    """List build jobs in dependency order, leaving out what a channel already has."""
    from rocforge.catalog.loading import load_catalog
    from rocforge.channel.index import parse_label
    from rocforge.channel.stores import open_store
    from rocforge.cli.request import graph_for, releases_in
    from rocforge.pipeline.matrix import jobs_for, still_to_do

    catalog = load_catalog()
    products = [catalog.product(name).name for name in what or ()]
    resolve = partial(
        graph_for,
        arch=arch,
        supplier=supplier,
        origin=origin,
        profile=profile,
        python=python,
        versions=versions,
        glibc=glibc,
    )
    graphs, refusals = [], {}
    for release in releases_in(rocm):
        for name in products or catalog.products:
            try:
                graphs.append(resolve(name, release))
            except InputError as error:
                # Asking for everything means everything that can be built.
                if products and rocm.strip().lower() != "all":
                    raise
                refusals[f"{name} for ROCm {release}"] = error
    if not graphs:
        raise next(iter(refusals.values()))
    for job, refusal in refusals.items():
        Progress().note(f"Left out {job}. {refusal.cause}")

    jobs = jobs_for(graphs)
    if channel is not None:
        jobs = still_to_do(jobs, open_store(channel), parse_label(label), Progress())
    entries: list[dict[str, Any]] = [job.to_json() | {"arguments": job.arguments()} for job in jobs]
    if as_json:
        print_json({"include": entries})
    else:
        rows = [(e["id"], e["supplier"], e["arch"], " ".join(e["needs"])) for e in entries]
        print_table(("JOB", "SUPPLIER", "TARGETS", "NEEDS"), rows)
