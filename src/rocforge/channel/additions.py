"""The rules for adding to a section, whether by publishing or by promotion."""

from collections.abc import Iterable, Mapping

from rocforge.channel.admission import SUMMARY, Candidate, is_quick, refusal
from rocforge.channel.archive import installs_the_same
from rocforge.channel.index import Cause, Index
from rocforge.channel.ranking import require_outranking
from rocforge.channel.records import Record
from rocforge.channel.series import has_hash
from rocforge.channel.transaction import Transaction
from rocforge.progress import Progress

_FOR_A_BUILD = "build with --channel to reuse it, or with a higher --build-number"
# A mutex or metapackage takes no build number from the command line.
_FOR_A_METAPACKAGE = "build with --channel to reuse it, or leave it out"


def new_to(
    index: Index, records: Mapping[str, Record], progress: Progress, *, allow_quick: bool
) -> dict[str, Record]:
    """Return the records that this section should gain, and refuse those that it must not."""
    known = {name: index.sha256_of(name) for name in records}
    if taken := [name for name, old in known.items() if old not in (None, records[name]["sha256"])]:
        is_build = any(has_hash(records[name]) for name in taken)
        raise refusal(
            [
                f"{name} was already published in {index.section} with other bytes."
                for name in taken
            ],
            f"A published file never changes: {_FOR_A_BUILD if is_build else _FOR_A_METAPACKAGE}.",
        )
    reverted = index.withdrawn_as(Cause.REVERTED)
    new = {name: records[name] for name, old in known.items() if old is None or name in reverted}
    if left_out := records.keys() - new.keys() - index.records.keys():
        progress.note(f"    leaving out {len(left_out)} that {index.section} has withdrawn")
    if not allow_quick and (quick := [name for name, record in new.items() if is_quick(record)]):
        raise refusal(
            [f"{name} is a quick build." for name in quick],
            "Build with --profile release, or pass --allow-quick.",
        )
    require_outranking(index, new, progress)
    return new


def yanked_in(indexes: Iterable[Index]) -> dict[str, str]:
    """Map each file that any of the sections has yanked to a sentence that says so."""
    return {
        name: f"{name} was yanked ({entry.reason})." if entry.reason else f"{name} was yanked."
        for index in indexes
        for name, entry in index.withdrawn_as(Cause.YANKED).items()
    }


def published_twin(
    transaction: Transaction, candidate: Candidate, indexes: Iterable[Index]
) -> Index | None:
    """Find a section that has this package in other bytes, but with the same content.

    That happens when two publishers have different versions of the compressor. The copy that
    is already in the channel then stands in for the candidate.
    """
    name = candidate.path.name
    holders = [index for index in indexes if SUMMARY in index.stored.get(name, {})]
    if not holders or candidate.record["sha256"] in (index.sha256_of(name) for index in holders):
        return None
    with transaction.local_copy(name, holders[0]) as published:
        return holders[0] if installs_the_same(published, candidate.path) else None
