from functools import partial
from typing import Annotated

import typer

from rocforge.cli.channels import Channel, DryRun, change_channel
from rocforge.cli.output import JsonFlag


def command(
    channel: Channel,
    keep: Annotated[int, typer.Option(metavar="N", help="Builds to keep of each package.")] = 14,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Prune old builds from a channel's nightly label."""
    from rocforge.channel.expire import expire

    change_channel(channel, partial(expire, keep=keep), dry_run=dry_run, as_json=as_json)
