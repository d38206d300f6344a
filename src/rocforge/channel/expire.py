"""Expiry: old nightlies leave the index now, and the disk the next time."""

from rocforge.channel.index import NIGHTLY, Index
from rocforge.channel.series import series_of
from rocforge.channel.transaction import Transaction, Update
from rocforge.errors import InputError


def expire(transaction: Transaction, *, keep: int) -> list[Update]:
    """Keep the newest `keep` builds of each series under nightly, and whatever those need."""
    if keep < 1:
        raise InputError(f"Keeping {keep} builds would empty the label.", "Keep at least 1.")
    solver = transaction.solver

    def plan(index: Index) -> Index:
        old = {name for series in series_of(index.records) for name in series[keep:]}
        trial = Update(index, index.expiring(old))
        stranded = solver.solve(trial.after.records, trial.at_risk).problems
        return index.expiring(old.difference(*solver.solve(index.records, stranded).files.values()))

    sections = [section for section in transaction.store.sections() if section.label == NIGHTLY]
    if not sections:
        transaction.progress.note("This channel has no nightlies.")
    return transaction.run(dict.fromkeys(sections, plan))
