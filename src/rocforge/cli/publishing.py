"""The commands that change a channel."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.catalog.version import RocmVersion
from rocforge.cli.output import Commands, JsonFlag
from rocforge.output import print_json
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.channel.transaction import Transaction, Update


CHANNEL_HELP = "A folder, s3://BUCKET/PREFIX or anaconda://OWNER."

Channel = Annotated[str, typer.Argument(metavar="CHANNEL", help=CHANNEL_HELP)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change and write nothing.")]
AllowQuick = Annotated[bool, typer.Option("--allow-quick", help="Accept quick builds.")]
AllowUntested = Annotated[
    bool, typer.Option("--allow-untested", help="Accept packages whose GPU checks did not run.")
]
AllowStandIn = Annotated[
    bool, typer.Option("--allow-stand-in", help="Accept packages built from a stand-in for ROCm.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Go ahead even if packages break or a GPU is lost.")
]
OnlyRelease = Annotated[str | None, typer.Option(metavar="X.Y", help="Only this release.")]


def open_transaction(
    command: str, location: str, *, dry_run: bool, force: bool = False
) -> "Transaction":
    from rocforge.catalog.loading import load_catalog
    from rocforge.channel.stores import open_store
    from rocforge.channel.transaction import Transaction

    load_catalog()  # The page needs it, and a fault in a site's rules must come before any write.
    settings, progress = Settings.from_environment(), Progress()
    store = open_store(location, settings, progress)
    return Transaction(command, store, settings, progress, dry_run=dry_run, force=force)


def _release(transaction: "Transaction", asked: str | None) -> RocmVersion | None:
    """The release that --rocm names, or else the channel's address."""
    named = transaction.store.named
    if asked:
        return RocmVersion.parse(asked)
    return named.rocm if named else None


def _processors(text: str) -> list[str]:
    from rocforge.catalog.cards import parse_arch
    from rocforge.catalog.loading import load_catalog

    catalog = load_catalog()
    targets = parse_arch(text, catalog.cards, catalog.processors)
    return list(dict.fromkeys(target.processor for target in targets))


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
        "remove": sorted(set(update.removed).difference(update.yanked)),
        "yank": update.yanked,
        "delete": update.deleted,
        "report": update.reports,
    }
    lines = [f"  {verb:6}  {name}" for verb, names in files.items() for name in names]
    return [address, *lines] if lines else []


def _describe(update: "Update", address: str) -> dict[str, object]:
    section = update.after.section
    occasional = {"repaired": update.repaired, "yanked": update.yanked, "reports": update.reports}
    return {
        "address": address,
        "label": section.label,
        "rocm": section.rocm.release if section.rocm else None,
        "added": update.added,
        "removed": update.removed,
        "deleted": update.deleted,
        **{key: names for key, names in occasional.items() if names},
    }


def publish_command(
    packages: Annotated[
        list[Path], typer.Argument(metavar="PACKAGE...", help="Files, or a folder such as output.")
    ],
    to: Annotated[str, typer.Option(metavar="CHANNEL", help=CHANNEL_HELP)],
    label: Annotated[str | None, typer.Option(help="stable (the default) or nightly.")] = None,
    per_release: Annotated[
        bool, typer.Option("--per-release", help="Give a new channel a subfolder for each ROCm.")
    ] = False,
    allow_quick: AllowQuick = False,
    allow_untested: AllowUntested = False,
    allow_stand_in: AllowStandIn = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Add verified packages, wheels and libtorch archives to a channel."""
    from rocforge.channel import exports
    from rocforge.channel.admission import Allowed
    from rocforge.channel.publish import publish
    from rocforge.channel.stores import label_for

    allowed = Allowed(allow_quick, allow_untested, allow_stand_in)
    with open_transaction("publish", to, dry_run=dry_run) as transaction:
        label = label_for(transaction.store, label)
        paths, files = exports.split(packages)
        uploads = exports.admit(transaction.store, files, label, allowed)
        updates = []
        if paths or not files:
            updates = publish(
                transaction, paths, label=label, per_release=per_release, allowed=allowed
            )
        if not dry_run:
            exports.publish(transaction, uploads)
        added = [upload.key for upload in uploads if upload.is_new] if uploads else None
        show(transaction, updates, added, as_json=as_json)


def promote_command(
    channel: Channel,
    packages: Annotated[
        list[str],
        typer.Argument(metavar="PACKAGE...", help="File names, or NAME[=VERSION[=BUILD]]."),
    ],
    rocm: OnlyRelease = None,
    require_gpu: Annotated[
        str | None, typer.Option(metavar="LIST", help="GPUs on which a real card must have passed.")
    ] = None,
    allow_quick: AllowQuick = False,
    allow_untested: AllowUntested = False,
    allow_stand_in: AllowStandIn = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy nightlies, and what they need, to a channel's stable label."""
    from rocforge.channel.admission import Allowed
    from rocforge.channel.publish import promote

    allowed = Allowed(allow_quick, allow_untested, allow_stand_in)
    proven_on = [] if require_gpu is None else _processors(require_gpu)
    with open_transaction("promote", channel, dry_run=dry_run) as transaction:
        release = _release(transaction, rocm)
        updates = promote(transaction, packages, rocm=release, allowed=allowed, proven_on=proven_on)
        show(transaction, updates, as_json=as_json)


def yank_command(
    channel: Channel,
    files: Annotated[
        list[str],
        typer.Argument(metavar="PACKAGE...", help="File names, or NAME[=VERSION[=BUILD]]."),
    ],
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What is wrong with them.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Offer yanked files again.")] = False,
    rocm: OnlyRelease = None,
    force: Force = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Withdraw packages from a channel, and keep their files for lock files."""
    from rocforge.channel.withdraw import parse_reason, yank

    reason = None if undo else parse_reason(reason)
    with open_transaction("yank", channel, dry_run=dry_run, force=force) as transaction:
        updates, exports = yank(transaction, files, reason, rocm=_release(transaction, rocm))
        if transaction.store.yank_limits and not undo:
            transaction.progress.note(transaction.store.yank_limits)
        show(transaction, updates, exports, exports_verb="add" if undo else "yank", as_json=as_json)


def drop_gpu_command(
    channel: Channel,
    gpus: Annotated[list[str], typer.Argument(metavar="GPU...", help="Such as gfx900.")],
    undo: Annotated[bool, typer.Option("--undo", help="Require them again.")] = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Let a channel's newer versions and releases go without a GPU."""
    from rocforge.channel.withdraw import drop_gpus

    processors = _processors(" ".join(gpus))
    with open_transaction("drop-gpu", channel, dry_run=dry_run) as transaction:
        changed = drop_gpus(transaction, processors, undo=undo)
    if as_json:
        print_json({"dry_run": dry_run, "resumed" if undo else "dropped": changed})
        return
    for gpu in changed:
        if undo:
            print(f"New builds must serve {gpu} again.")
        else:
            print(f"Newer builds may go without {gpu}. Its users keep it by installing rocm-{gpu}.")
    if not changed:
        print("Nothing to do.")
    elif dry_run:
        print("This was a dry run: nothing was written.")


def expire_command(
    channel: Channel,
    keep: Annotated[int, typer.Option(metavar="N", help="Builds to keep of each package.")] = 14,
    grace: Annotated[
        str, typer.Option(metavar="DURATION", help="How long expired files stay, such as 12h or 0.")
    ] = "1d",
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Prune old builds from a channel's nightly label."""
    from rocforge.channel.withdraw import expire, parse_duration

    period = parse_duration(grace)
    with open_transaction("expire", channel, dry_run=dry_run) as transaction:
        show(transaction, expire(transaction, keep=keep, grace=period), as_json=as_json)


def restore_command(
    channel: Channel,
    label: Annotated[str | None, typer.Option(help="stable (the default) or nightly.")] = None,
    rocm: Annotated[
        str | None, typer.Option(metavar="X.Y", help="The release, if each has a subfolder.")
    ] = None,
    force: Force = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Put back a channel's previous index."""
    from rocforge.channel.index import STABLE
    from rocforge.channel.stores import label_for
    from rocforge.channel.withdraw import restoring

    with open_transaction("restore", channel, dry_run=dry_run, force=force) as transaction:
        label = label_for(transaction.store, label) or STABLE
        with restoring(transaction, label=label, rocm=_release(transaction, rocm)) as updates:
            show(transaction, updates, as_json=as_json)


COMMANDS: Commands = {
    "publish": publish_command,
    "promote": promote_command,
    "yank": yank_command,
    "drop-gpu": drop_gpu_command,
    "expire": expire_command,
    "restore": restore_command,
}
