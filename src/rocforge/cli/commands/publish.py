from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rocforge.cli.channels import CHANNEL_HELP, AllowQuick, DryRun, change_channel
from rocforge.cli.output import JsonFlag


def command(
    packages: Annotated[
        list[Path], typer.Argument(metavar="PACKAGE...", help="Files, or a folder such as output.")
    ],
    to: Annotated[str, typer.Option(metavar="CHANNEL", help=CHANNEL_HELP)],
    label: Annotated[str | None, typer.Option(help="stable (the default) or nightly.")] = None,
    per_release: Annotated[
        bool, typer.Option("--per-release", help="Give a new channel a subfolder for each ROCm.")
    ] = False,
    allow_quick: AllowQuick = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Add proven packages to a channel."""
    from rocforge.channel.index import parse_label
    from rocforge.channel.publish import publish

    operation = partial(
        publish,
        paths=packages,
        label=parse_label(label) if label else None,
        per_release=per_release,
        allow_quick=allow_quick,
    )
    change_channel(to, operation, dry_run=dry_run, as_json=as_json)
