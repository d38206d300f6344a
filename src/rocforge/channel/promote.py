"""Promotion: the same bytes, and whatever they need, go from nightly to stable."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePath

from rocforge.catalog.version import RocmVersion
from rocforge.channel.additions import new_to, yanked_in
from rocforge.channel.admission import SUMMARY, is_shared, refusal, release_of
from rocforge.channel.index import NIGHTLY, STABLE, Index, Section
from rocforge.channel.records import Record
from rocforge.channel.series import series_of
from rocforge.channel.stores import read_all
from rocforge.channel.transaction import Plan, Source, Transaction, Update
from rocforge.errors import InputError


def promote(
    transaction: Transaction,
    wanted: Sequence[str],
    *,
    rocm: RocmVersion | None = None,
    allow_quick: bool = False,
) -> list[Update]:
    """Promote the newest of each series that matches a file name or NAME[=VERSION[=BUILD]]."""
    indexes = read_all(transaction.store)
    yanked = yanked_in(indexes)
    # A yank that was interrupted may not have reached the nightly label.
    nightlies = [index.yanking(yanked, "") for index in indexes if index.section.label == NIGHTLY]
    nightlies = [index for index in nightlies if not rocm or index.section.rocm in (None, rocm)]

    def plan(nightly: Index, chosen: set[str], stable: Index) -> Index:
        # Nothing depends on a selector, but people need it to choose a GPU.
        shared = {name for name, record in nightly.records.items() if is_shared(record)}
        names = chosen | (shared - stable.records.keys())
        alone = {**stable.records, **{name: nightly.records[name] for name in names}}
        lacking = transaction.solver.solve(alone, names - stable.records.keys()).problems
        solutions = transaction.solver.solve({**nightly.records, **stable.records}, lacking)
        names |= set().union(*solutions.files.values()) - stable.records.keys()
        records = {name: nightly.records[name] for name in sorted(names)}
        if unverified := [name for name, record in records.items() if SUMMARY not in record]:
            raise refusal([f"{name} has no report." for name in unverified], "Build it again.")
        return stable.adding(new_to(stable, records, transaction.progress, allow_quick=allow_quick))

    plans: dict[Section, Plan] = {}
    sources: dict[str, Source] = {}
    named: set[str] = set()
    unmatched = set(wanted)
    for index in nightlies:
        found = {text: _newest_matching(index.records, text, rocm) for text in wanted}
        unmatched -= {text for text, names in found.items() if names}
        if chosen := set[str]().union(*found.values()):
            plans[Section(STABLE, index.section.rocm)] = partial(plan, index, chosen)
            sources |= dict.fromkeys(index.records, index)
            named |= chosen
    if refused := sorted(yanked.keys() & {PurePath(text.strip()).name for text in unmatched}):
        raise refusal([yanked[name] for name in refused], "Undo that with `rocforge yank --undo`.")
    if unmatched:
        raise InputError(
            f"No nightly matches {', '.join(sorted(unmatched))[:300]}.",
            "Write a file name, or NAME[=VERSION[=BUILD]] where * matches anything.",
        )
    return transaction.run(plans, sources, named=named)


def _newest_matching(
    records: Mapping[str, Record], text: str, rocm: RocmVersion | None
) -> set[str]:
    matching = {
        name: record
        for name, record in records.items()
        if _matches(name, record, text) and (not rocm or release_of(record) in (None, rocm))
    }
    return {series[0] for series in series_of(matching)}


def _matches(file: str, record: Record, text: str) -> bool:
    if PurePath(text.strip()).name == file:
        return True
    words = text.lower().replace("=", " ").split()
    if not 1 <= len(words) <= 3:
        return False
    name, version, build = [*words, "*", "*"][:3]
    return (
        fnmatchcase(record["name"].lower(), name)
        # As in conda, 2.9 also stands for 2.9.*.
        and any(fnmatchcase(record["version"].lower(), v) for v in (version, f"{version}.*"))
        and fnmatchcase(record["build"].lower(), build)
    )
