from typing import Annotated

import typer

from rocforge.cli.channels import Channel, DryRun, open_transaction, show
from rocforge.cli.output import JsonFlag


def command(
    channel: Channel,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="File names of packages, wheels or archives."),
    ],
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What is wrong with them.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Offer yanked files again.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead even if other packages need them.")
    ] = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Withdraw packages from a channel, and keep their files for lock files."""
    from rocforge.channel import exports
    from rocforge.channel.yank import file_names, parse_reason, yank

    reason = None if undo else parse_reason(reason)
    transaction = open_transaction(channel, dry_run=dry_run, force=force)
    store, progress = transaction.store, transaction.progress
    names = file_names(files)
    packages = [name for name in names if not name.endswith(exports.EXTENSIONS)]
    keys = exports.find(store, [name for name in names if name not in packages])
    changed = [key for key in keys if exports.is_yanked(store, key) == undo] if keys else None
    updates = yank(transaction, packages, reason) if packages else []
    if not dry_run:
        exports.yank(store, keys, reason, progress)
    if store.yank_limits and not undo:
        progress.note(store.yank_limits)
    show(transaction, updates, changed, exports_verb="add" if undo else "yank", as_json=as_json)
