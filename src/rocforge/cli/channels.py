"""What the commands that change a channel have in common."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.output import print_json
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.channel.transaction import Transaction, Update

CHANNEL_HELP = "A folder, s3://BUCKET/PREFIX or anaconda://OWNER."

Channel = Annotated[str, typer.Argument(metavar="CHANNEL", help=CHANNEL_HELP)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change and write nothing.")]
AllowQuick = Annotated[bool, typer.Option("--allow-quick", help="Accept quick builds.")]


def change_channel(
    location: str,
    operation: Callable[["Transaction"], Sequence["Update"]],
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    transaction = open_transaction(location, dry_run=dry_run)
    show(transaction, operation(transaction), as_json=as_json)


def open_transaction(location: str, *, dry_run: bool, force: bool = False) -> "Transaction":
    from rocforge.channel.stores import open_store
    from rocforge.channel.transaction import Transaction

    settings, progress = Settings.from_environment(), Progress()
    store = open_store(location, settings, progress)
    return Transaction(store, settings, progress, dry_run=dry_run, force=force)


def show(
    transaction: "Transaction",
    updates: Sequence["Update"],
    exports: Sequence[str] | None = None,
    *,
    exports_verb: str = "add",
    as_json: bool,
) -> None:
    """Print what changed. `exports` are keys of wheels and archives, if the command named any."""
    from rocforge.channel.index import Section

    store, dry_run = transaction.store, transaction.dry_run
    addresses = [f"{store.address(Section())}/{key}" for key in exports or ()]
    if as_json:
        sections = [_describe(update, store.address(update.after.section)) for update in updates]
        document = {"dry_run": dry_run, "sections": sections}
        print_json(document if exports is None else document | {"exports": addresses})
    else:
        lines = [line for u in updates for line in _lines(u, store.address(u.after.section))]
        lines += [f"{exports_verb}  {address}" for address in addresses]
        if lines and dry_run:
            lines.append("This was a dry run: nothing was written.")
        print("\n".join(lines) or "Nothing to do.")
    sys.stdout.flush()


def _lines(update: "Update", address: str) -> list[str]:
    files = {
        "add": update.added,
        "repair": update.repaired,
        "remove": [name for name in update.removed if name not in update.yanked],
        "yank": update.yanked,
        "delete": update.deleted,
    }
    lines = [f"  {verb:6}  {name}" for verb, names in files.items() for name in names]
    return [address, *lines] if lines else []


def _describe(update: "Update", address: str) -> dict[str, object]:
    section = update.after.section
    occasional = {"repaired": update.repaired, "yanked": update.yanked}
    return {
        "address": address,
        "label": section.label,
        "rocm": section.rocm.release if section.rocm else None,
        "added": update.added,
        "removed": update.removed,
        "deleted": update.deleted,
        **{key: names for key, names in occasional.items() if names},
    }
