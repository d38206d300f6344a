"""Expiry: old nightlies leave the index at once, and the store after a grace period."""

import re
import time
from datetime import timedelta

from rocforge.channel.index import NIGHTLY, Index
from rocforge.channel.series import series_of
from rocforge.channel.stores import require_sections
from rocforge.channel.transaction import Transaction, Update
from rocforge.errors import InputError

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_TERM = r"(\d{1,6}(?:\.\d{1,6})?)\s*([a-z]{1,7})\s*"


def expire(transaction: Transaction, *, keep: int, grace: timedelta) -> list[Update]:
    """Keep the newest `keep` builds of each series under nightly, and whatever those need.

    The files of builds that have been expired for `grace` or longer are deleted.
    """
    if keep < 1:
        raise InputError(f"Keeping {keep} builds would empty the label.", "Keep at least 1.")
    store, solver = transaction.store, transaction.solver

    def plan(index: Index) -> Index:
        now = int(time.time())
        old = {name for series in series_of(index.records) for name in series[keep:]}
        trial = Update(index, index.expiring(old, now))
        stranded = solver.solve(trial.after.records, trial.at_risk).problems
        unneeded = old.difference(*solver.solve(index.records, stranded).files.values())
        return index.expiring(unneeded, now).deleting(expired_by=now - grace.total_seconds())

    nightlies = [section for section in require_sections(store) if section.label == NIGHTLY]
    if not nightlies:
        transaction.progress.note("This channel has no nightlies.")
    return transaction.run(dict.fromkeys(nightlies, plan))


def parse_duration(text: str) -> timedelta:
    """Read a duration such as 0, 90m, 1d12h or "2 days"."""
    words = text.strip().lower()
    if words == "0":
        return timedelta(0)
    if re.fullmatch(f"(?:{_TERM}){{1,5}}", words, re.ASCII):
        terms = [(float(count), _seconds_in(unit)) for count, unit in re.findall(_TERM, words)]
        if all(seconds for _, seconds in terms):
            return timedelta(seconds=sum(count * seconds for count, seconds in terms))
    raise InputError(f"{text[:40]!r} is not a duration.", "Write it like 30m, 12h, 7d or 0.")


def _seconds_in(unit: str) -> int:
    """The length of a unit that is spelt out or cut short, or 0 if there is no such unit."""
    start = unit.removesuffix("s") if len(unit) > 2 else unit
    return next((seconds for name, seconds in _SECONDS.items() if name.startswith(start)), 0)
