from typing import Annotated

import typer

from rocforge.cli.options import Arch, Channel, From, Label, ProfileName, Pythons, SupplierName
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import InputError


def command(
    what: Annotated[
        list[str] | None, typer.Argument(metavar="[WHAT]...", help="By default, everything.")
    ] = None,
    rocm: Annotated[str, typer.Option(metavar="LIST", help="ROCm releases, or all.")] = "all",
    arch: Arch = None,
    supplier: SupplierName = None,
    origin: From = "source",
    profile: ProfileName = "release",
    python: Pythons = None,
    channel: Channel = None,
    label: Label = "stable",
    as_json: JsonFlag = False,
) -> None:
    """List build jobs in dependency order, leaving out what a channel already has."""
    from rocforge.channel.index import parse_label
    from rocforge.channel.stores import open_store
    from rocforge.cli.request import plan_for, releases_in, user_table
    from rocforge.pipeline.matrix import jobs_for, still_to_do

    products = [user_table().product(name).name for name in what or ()]
    plans, refusals = [], []
    for release in releases_in(rocm):
        for name in products or user_table().products:
            try:
                plans.append(plan_for(name, release, arch, None, supplier, origin, profile, python))
            except InputError as error:
                # Asking for everything means everything that can be built.
                if products and rocm.strip().lower() != "all":
                    raise
                refusals.append(error)
    if not plans:
        raise refusals[0]

    jobs = jobs_for(plans)
    if channel is not None:
        jobs = still_to_do(jobs, open_store(channel), parse_label(label))
    entries = [job.to_json() for job in jobs]
    if as_json:
        print_json({"include": entries})
    else:
        rows = [(e["id"], e["supplier"], e["arch"], " ".join(e["needs"])) for e in entries]
        print_table(("JOB", "SUPPLIER", "TARGETS", "NEEDS"), rows)
