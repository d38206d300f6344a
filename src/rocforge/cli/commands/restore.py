from typing import Annotated

import typer

from rocforge.catalog.version import RocmVersion
from rocforge.cli.channels import Channel, DryRun, open_transaction, show
from rocforge.cli.output import JsonFlag


def command(
    channel: Channel,
    label: Annotated[str, typer.Option(help="stable or nightly.")] = "stable",
    rocm: Annotated[
        str | None, typer.Option(metavar="X.Y", help="The release, if each has a subfolder.")
    ] = None,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Put back a channel's previous index."""
    from rocforge.channel.index import parse_label
    from rocforge.channel.restore import restoring

    release = RocmVersion.parse(rocm) if rocm else None
    label = parse_label(label)
    transaction = open_transaction(channel, dry_run=dry_run)
    with restoring(transaction, label=label, rocm=release) as updates:
        show(transaction, updates, as_json=as_json)
