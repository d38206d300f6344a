"""Publishing: verified packages go to the sections where they belong."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from rocforge.channel.additions import new_to, published_twin, yanked_in
from rocforge.channel.admission import Candidate, admit, is_shared, refusal, release_of
from rocforge.channel.credentials import refuse_leaks
from rocforge.channel.index import STABLE, Index, Section
from rocforge.channel.records import Record
from rocforge.channel.series import nightly_date
from rocforge.channel.stores import Store, read_all
from rocforge.channel.transaction import Source, Transaction, Update
from rocforge.errors import InputError
from rocforge.progress import Progress


def publish(
    transaction: Transaction,
    paths: Sequence[Path],
    *,
    label: str | None = None,
    per_release: bool = False,
    allow_quick: bool = False,
) -> list[Update]:
    """Publish package files, or folders of them. Without a label, nightlies are refused."""
    store = transaction.store
    with transaction.progress.step("Reading the packages"):
        candidates = admit(paths)
    records = {name: candidate.record for name, candidate in candidates.items()}
    sources: dict[str, Source] = {name: candidate.path for name, candidate in candidates.items()}
    if label is None and (nightlies := [name for name in records if nightly_date(records[name])]):
        raise refusal(
            [f"{name} is a nightly." for name in nightlies],
            "Pass --label nightly, or --label stable if that is what you mean.",
        )
    label = label or STABLE
    indexes = read_all(store)
    for name in _yanked(candidates, paths, indexes, transaction.progress):
        del records[name]
    for name in records:
        if twin := published_twin(transaction, candidates[name], indexes):
            records[name], sources[name] = twin.stored[name], twin
    placed = {Section(label): records}
    if _is_per_release(store, per_release):
        siblings = [i for i in indexes if i.section.label == label and i.section.rocm]
        # An earlier publish, for another release, may have been the one to bring these.
        for index in siblings:
            for name, record in index.records.items():
                if is_shared(record) and name not in records:
                    records[name], sources[name] = record, index
        placed = _by_release(records, label, [index.section for index in siblings])

    def plan(wanted: Mapping[str, Record], index: Index) -> Index:
        # What is merely passed on from another release gives way to this section's own copy.
        wanted = {n: r for n, r in wanted.items() if n in candidates or n not in index.records}
        new = new_to(index, wanted, transaction.progress, allow_quick=allow_quick)
        for name in new.keys() & candidates.keys():
            refuse_leaks(candidates[name].path)
        return index.adding(new)

    plans = {section: partial(plan, wanted) for section, wanted in placed.items()}
    return transaction.run(plans, sources, named=candidates.keys())


def _yanked(
    candidates: Mapping[str, Candidate],
    paths: Sequence[Path],
    indexes: Sequence[Index],
    progress: Progress,
) -> list[str]:
    """Find the yanked files among the candidates. One that was named by itself is refused."""
    yanked = {name: why for name, why in yanked_in(indexes).items() if name in candidates}
    if named := sorted(yanked.keys() & {path.name for path in paths}):
        raise refusal(
            [yanked[name] for name in named],
            "Publish a corrected build, or offer this one again with `rocforge yank --undo`.",
        )
    for explanation in yanked.values():
        progress.note(f"    {explanation} It is left out.")
    return list(yanked)


def _is_per_release(store: Store, asked: bool) -> bool:
    settled = store.per_release()
    if asked and settled is False:
        raise InputError(
            f"{store.address(Section())} keeps all releases together, and people install from it.",
            "Leave out --per-release, or start a new channel.",
        )
    return asked or bool(settled)


def _by_release(
    records: Mapping[str, Record], label: str, existing: Sequence[Section]
) -> dict[Section, dict[str, Record]]:
    """Shared packages join each release that is being published; by themselves, every release."""
    shared = {name: record for name, record in records.items() if is_shared(record)}
    placed: dict[Section, dict[str, Record]] = defaultdict(shared.copy)
    for name, record in records.items():
        if release := release_of(record):
            placed[Section(label, release)][name] = record
    if not placed and not existing:
        raise InputError(
            "These packages serve every ROCm release, and the channel has none yet.",
            "Publish them together with a release's packages.",
        )
    return dict(placed) or dict.fromkeys(existing, shared)
