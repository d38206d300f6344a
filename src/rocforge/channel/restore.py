"""Restoring a section's previous index.

Each restore goes back one more change, so a repeated command must be told apart from a new one.
The write that undoes a change leaves it in the history, marked. The mark is lifted only once the
result has been reported, and a restore that finds a mark finishes that work and does no more.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import STABLE, Index, Section
from rocforge.channel.transaction import Transaction, Update
from rocforge.errors import InputError, PublishError


@contextmanager
def restoring(
    transaction: Transaction, *, label: str = STABLE, rocm: RocmVersion | None = None
) -> Iterator[list[Update]]:
    """Undo a section's last publish, promotion or expiry. The block reports the result."""
    store = transaction.store
    if bool(store.per_release()) != bool(rocm):
        raise InputError(
            f"This channel has {'one index for all releases' if rocm else 'an index a release'}.",
            "Leave out --rocm." if rocm else "Choose one with --rocm.",
        )
    seen = store.read(section := Section(label, rocm))
    if any(change.undone for change in seen.history[:-1]):
        transaction.amend_history(section, Index.settled)
        raise PublishError(
            f"An interrupted restore of {section} had taken effect, and newer changes followed it.",
            "Run the command again only if you want to undo the newest of those.",
        )
    restored = _restored(seen, store.address(section))
    if restored == seen:
        transaction.progress.note(f"The last change to {section} has been undone already.")

    def plan(index: Index) -> Index:
        # Undoing whatever came last would now undo somebody else's work.
        if index != seen:
            raise PublishError(f"{section} changed meanwhile.", "See --dry-run, then run it again.")
        return restored

    yield transaction.run({section: plan}, advice="Withdraw single files with `rocforge yank`.")
    try:
        transaction.amend_history(section, Index.settled)
    except (OSError, PublishError):
        # If the write took effect in spite of the error, running again would undo a second change.
        if any(change.undone for change in store.read(section).history):
            raise


def _restored(index: Index, address: str) -> Index:
    if not index.history and not index.deleted:
        raise PublishError(f"{address} has no previous index.", "Check the address and --label.")
    if index.history and index.history[-1].undone:
        return index
    if not index.history or _needs_deleted_files(index):
        raise PublishError(
            f"{address} has no previous index whose files are all still there.",
            "Withdraw single files with `rocforge yank`.",
        )
    return index.undoing()


def _needs_deleted_files(index: Index) -> bool:
    """Whether undoing would take away a package whose earlier builds have all been deleted.

    Format 1 kept changes in the history that came before such a deletion.
    """
    remaining = {record["name"] for record in index.undoing().records.values()}
    lost = {record["name"] for record in index.records.values()} - remaining
    return any(file.rsplit("-", 2)[0] in lost for file in index.deleted)
