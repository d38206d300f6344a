from functools import partial
from typing import Annotated

import typer

from rocforge.catalog.version import RocmVersion
from rocforge.cli.channels import AllowQuick, Channel, DryRun, change_channel
from rocforge.cli.output import JsonFlag


def command(
    channel: Channel,
    packages: Annotated[
        list[str],
        typer.Argument(metavar="PACKAGE...", help="File names, or NAME[=VERSION[=BUILD]]."),
    ],
    rocm: Annotated[str | None, typer.Option(metavar="X.Y", help="Only this release.")] = None,
    allow_quick: AllowQuick = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy nightlies, and what they need, to a channel's stable label."""
    from rocforge.channel.promote import promote

    release = RocmVersion.parse(rocm) if rocm else None
    operation = partial(promote, wanted=packages, rocm=release, allow_quick=allow_quick)
    change_channel(channel, operation, dry_run=dry_run, as_json=as_json)
