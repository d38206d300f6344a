"""Whether a published channel is whole: its files, its indexes, and the solver's answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from rocforge.channel import exports
from rocforge.channel.admission import SUMMARY, report_problem
from rocforge.channel.gpus import shortfalls
from rocforge.channel.index import Cause, Index, Section
from rocforge.channel.log import ChangeLog
from rocforge.channel.offers import Offer, survey
from rocforge.channel.records import (
    NOARCH,
    REPODATA,
    SHARDS,
    SHARDS_INDEX,
    SUBDIR,
    VARIANTS,
    Record,
    files_in_shards,
)
from rocforge.channel.series import name_in, needed_names
from rocforge.channel.solver import Solver
from rocforge.channel.stores import read_log, read_with_summaries, require_sections
from rocforge.channel.stores.base import UNTOLD_SIZE, stored_report
from rocforge.channel.stores.indexed import IndexedStore
from rocforge.errors import InputError, UnreadableError
from rocforge.output import Finding
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report

_RUN_AGAIN = "Run the last command again, or publish any package again."


@dataclass
class ChannelHealth:
    findings: list[Finding] = field(default_factory=list)
    files: int = 0
    solved: int = 0
    """How many pairs of a product and a GPU were put to the solver."""

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def verify(
    store: IndexedStore, solver: Solver, progress: Progress, *, hashes: bool
) -> ChannelHealth:
    """Check a channel, or the one section whose address it was opened by. Nothing is written."""
    return _Verifier(store, solver, progress, hashes).run()


class _Verifier:
    def __init__(
        self, store: IndexedStore, solver: Solver, progress: Progress, hashes: bool
    ) -> None:
        self._store = store
        self._blobs = store.blobs
        self._solver = solver
        self._progress = progress
        self._hashes = hashes
        self._is_mirror = store.mirrored_specs() is not None
        self._remedy = "Run `rocforge mirror` again." if self._is_mirror else "Publish it again."
        self._result = ChannelHealth()

    def run(self) -> ChannelHealth:
        sections = require_sections(self._store)
        indexes = [index for section in sections if (index := self._read(section, SUBDIR))]
        try:
            log = read_log(self._store, indexes)
        except UnreadableError as error:
            self._fail("index", self._blobs.address, str(error))
            log = ChangeLog()
        lost = {event.section for event in log.events if event.section} - set(map(str, sections))
        for section in sorted(name for name in lost if log.offered_in(name)):
            if not self._is_mirror and not self._store.named:
                self._fail("index", section, "The log has packages for it, and it has no index.")
        for index in indexes:
            if self._store.named in (None, index.section):
                with self._progress.step(f"Verifying {index.section}"):
                    noarch = self._read(index.section, NOARCH) or Index(index.section)
                    self._check_index(index, log)
                    self._check_packages(index, noarch)
                    self._check_solving(index, noarch, log)
        if not self._is_mirror and not self._store.named:
            self._check_exports(exports.published(self._blobs, log))
        return self._result

    def _read(self, section: Section, subdir: str) -> Index | None:
        key = section.key(subdir, REPODATA)
        try:
            if subdir == NOARCH:
                index = self._store.read_noarch(section)
            else:
                index = read_with_summaries(self._store, section)
        except UnreadableError as error:
            self._fail("index", key, str(error))
            return None
        if not index.is_stored:
            self._fail("index", key, f"It is missing, and conda needs it. {_RUN_AGAIN}")
        return index

    def _check_index(self, index: Index, log: ChangeLog) -> None:
        section = index.section
        for name in VARIANTS:
            if self._blobs.size(key := section.key(SUBDIR, name)) is not None:
                message = f"Another indexer wrote it, and clients prefer it to {REPODATA}."
                self._fail("index", key, f"{message} Delete it.")
        if not self._shards_agree(index):
            message = f"conda and pixi read it first, and it differs from {REPODATA}. {_RUN_AGAIN}"
            self._fail("index", section.key(SUBDIR, SHARDS_INDEX), message)
        for name in sorted(index.records.keys() & log.yanks.keys()):
            message = f"It was yanked, and is still on offer. {_RUN_AGAIN}"
            self._fail("yanks", section.key(SUBDIR, name), message)
        if not self._is_mirror:
            for name in sorted(log.offered_in(str(section)) - index.stored.keys()):
                message = "The log says that it is on offer, and the index lacks it."
                self._fail("index", section.key(SUBDIR, name), f"{message} {self._remedy}")

    def _shards_agree(self, index: Index) -> bool:
        if not (shards_index := self._blobs.read(index.section.key(SUBDIR, SHARDS_INDEX))):
            return True  # Clients then read repodata.json.
        try:
            files = files_in_shards(shards_index.content, partial(self._read_shard, index.section))
        except UnreadableError:
            return False
        return files == index.records.keys()

    def _read_shard(self, section: Section, name: str) -> bytes:
        if not (blob := self._blobs.read(key := section.key(SUBDIR, SHARDS, name))):
            raise ValueError(f"{key} is missing")
        return blob.content

    def _check_packages(self, index: Index, noarch: Index) -> None:
        # Lock files still name what is yanked. What has expired may be deleted at any moment.
        yanked = {name: entry.record for name, entry in index.withdrawn_as(Cause.YANKED).items()}
        records = {index.section.key(SUBDIR, n): r for n, r in (yanked | {**index.records}).items()}
        records |= {index.section.key(NOARCH, n): r for n, r in noarch.records.items()}

        def problem(key: str) -> str | None:
            record = records[key]
            fault = self._file_problem(key, record.get("size"), record.get("sha256"))
            if fault or SUMMARY not in record:
                return fault
            return self._report_problem(self._report(key), record["sha256"])

        self._check_each(list(records), problem)

    def _check_exports(self, keys: Sequence[str]) -> None:
        def problem(key: str) -> str | None:
            sha256 = report.sha256 if (report := self._report(key)) else ""
            return self._file_problem(key, None, sha256) or self._report_problem(report, sha256)

        self._check_each(keys, problem)

    def _check_each(self, keys: Sequence[str], problem: Callable[[str], str | None]) -> None:
        for key, fault in zip(keys, self._progress.map(problem, keys, "files"), strict=True):
            if fault:
                self._fail("files", key, fault)
        self._result.files += len(keys)

    def _file_problem(self, key: str, size: int | None, sha256: str | None) -> str | None:
        actual = self._blobs.size(key)
        if actual is None:
            return f"It is missing. {self._remedy}"
        if size is not None and actual not in (size, UNTOLD_SIZE):
            return f"It has {actual:,} bytes in place of {size:,}. Delete it. {self._remedy}"
        if self._hashes and sha256 and self._blobs.hash_contents(key) != sha256:
            return f"It no longer has the bytes that were published. Delete it. {self._remedy}"
        return None

    def _report(self, key: str) -> Report | None:
        try:
            return stored_report(self._blobs, key)
        except InputError:
            return None

    def _report_problem(self, report: Report | None, sha256: str) -> str | None:
        if not report:
            return f"Its {SUFFIX} is missing or unreadable. Delete what is there. {self._remedy}"
        problem = report_problem(sha256, report)
        return problem and f"It {problem}. Put back its own report, or yank it."

    def _check_solving(self, index: Index, noarch: Index, log: ChangeLog) -> None:
        found = survey(index, self._solver)
        problems = {str(wish): reason for wish, reason in found.problems.items()}
        if self._is_mirror:
            problems |= _lacking_in({**index.records, **noarch.records})
        else:
            problems |= self._outside_problems(index, found.offers)
        for what, reason in sorted(problems.items()):
            self._fail("solving", str(index.section), f"{what} cannot be installed: {reason}")
        for shortfall in shortfalls(index, self._solver, log.dropped_gpus):
            mend = shortfall.mend(self._blobs.address)
            self._fail("gpus", str(index.section), f"{shortfall} To mend it: {mend}")
        self._result.solved += len(found.offers) + len(found.problems)

    def _outside_problems(self, index: Index, offers: Sequence[Offer]) -> dict[str, str]:
        """Solve with conda-forge, once for each different set of requirements on it."""
        ours = {record["name"] for record in index.records.values()}
        samples = {frozenset(_outside_specs(offer, ours)): offer for offer in offers}
        questions = {str(offer.wish): offer.specs for offer in samples.values()}
        return dict(self._solver.solve_specs(index.records, questions).problems)

    def _fail(self, check: str, file: str, message: str) -> None:
        self._result.findings.append(Finding(check, "error", file, " ".join(message.split())))


def _outside_specs(offer: Offer, ours: set[str]) -> Iterator[str]:
    for record in offer.packages.values():
        yield from (spec for spec in record.get("depends", ()) if name_in(spec) not in ours)


def _lacking_in(records: Mapping[str, Record]) -> dict[str, str]:
    """A mirror must have every package that its own need."""
    names = {record["name"] for record in records.values()}
    return {
        file: f"the mirror has no {name}."
        for file, record in records.items()
        for name in needed_names(record) - names
        if not name.startswith("__")
    }
