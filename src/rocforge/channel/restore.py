"""Restoring a section's previous index."""

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import STABLE, Index, Section
from rocforge.channel.transaction import Transaction, Update
from rocforge.errors import InputError, PublishError


def restore(
    transaction: Transaction, *, label: str = STABLE, rocm: RocmVersion | None = None
) -> list[Update]:
    """Undo a section's last publish, promotion or expiry. No file is deleted."""
    store = transaction.store
    if bool(store.per_release()) != bool(rocm):
        raise InputError(
            f"This channel has {'one index for all releases' if rocm else 'an index a release'}.",
            "Leave out --rocm." if rocm else "Choose one with --rocm.",
        )
    seen = store.read(section := Section(label, rocm))
    if not seen.history:
        raise PublishError(
            f"{store.address(section)} has no previous index.", "Check the address and --label."
        )

    def plan(index: Index) -> Index:
        # Undoing whatever came last would now undo somebody else's work.
        if index != seen:
            raise PublishError(f"{section} changed meanwhile.", "See --dry-run, then run it again.")
        return index.undone()

    return transaction.run({section: plan})
