"""What the commands that change a channel have in common."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.output import print_json
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.channel.exports import Upload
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


def open_transaction(location: str, *, dry_run: bool) -> "Transaction":
    from rocforge.channel.stores import open_store
    from rocforge.channel.transaction import Transaction

    settings, progress = Settings.from_environment(), Progress()
    store = open_store(location, settings, progress)
    return Transaction(store, settings, progress, dry_run=dry_run)


def show(
    transaction: "Transaction",
    updates: Sequence["Update"],
    uploads: Sequence["Upload"] = (),
    *,
    as_json: bool,
) -> None:
    from rocforge.channel.index import Section

    store, dry_run = transaction.store, transaction.dry_run
    exports = [f"{store.address(Section())}/{upload.key}" for upload in uploads if upload.is_new]
    if as_json:
        sections = [_describe(update, store.address(update.after.section)) for update in updates]
        print_json(
            {"dry_run": dry_run, "sections": sections} | ({"exports": exports} if uploads else {})
        )
        return
    changed = [update for update in updates if update.changes_anything]
    for update in changed:
        print(store.address(update.after.section))
        for verb, names in (
            ("add", update.added),
            ("remove", update.removed),
            ("delete", update.deleted),
        ):
            print("".join(f"  {verb:6}  {name}\n" for name in names), end="")
    print("".join(f"add  {address}\n" for address in exports), end="")
    if not changed and not exports:
        print("Nothing to do.")
    elif dry_run:
        print("This was a dry run: nothing was written.")


def _describe(update: "Update", address: str) -> dict[str, object]:
    section = update.after.section
    return {
        "address": address,
        "label": section.label,
        "rocm": section.rocm.release if section.rocm else None,
        "added": update.added,
        "removed": update.removed,
        "deleted": update.deleted,
    }
