from functools import partial
from typing import Annotated

import typer

from rocforge.cli.channels import Channel, DryRun, change_channel
from rocforge.cli.output import JsonFlag


def command(
    channel: Channel,
    keep: Annotated[int, typer.Option(metavar="N", help="Builds to keep of each package.")] = 14,
    grace: Annotated[
        str, typer.Option(metavar="DURATION", help="How long expired files stay, such as 12h or 0.")
    ] = "1d",
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Prune old builds from a channel's nightly label."""
    from rocforge.channel.expire import expire, parse_duration

    operation = partial(expire, keep=keep, grace=parse_duration(grace))
    change_channel(channel, operation, dry_run=dry_run, as_json=as_json)
