from pathlib import Path
from typing import Annotated

import typer

from rocforge.cli.channels import CHANNEL_HELP, AllowQuick, DryRun, open_transaction, show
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
    """Add verified packages, wheels and libtorch archives to a channel."""
    from rocforge.channel import exports
    from rocforge.channel.index import parse_label
    from rocforge.channel.publish import publish

    label = parse_label(label) if label else None
    transaction = open_transaction(to, dry_run=dry_run)
    paths, files = exports.split(packages)
    uploads = exports.admit(transaction.store, files, label, allow_quick)
    updates = []
    if paths or not files:
        updates = publish(
            transaction, paths, label=label, per_release=per_release, allow_quick=allow_quick
        )
    if not dry_run:
        exports.publish(transaction.store, uploads, transaction.progress)
    added = [upload.key for upload in uploads if upload.is_new] if uploads else None
    show(transaction, updates, added, as_json=as_json)
