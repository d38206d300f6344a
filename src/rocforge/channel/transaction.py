"""The one way that a channel changes: plan, prove, upload, and only then switch the index."""

import random
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocforge.channel.admission import refusal
from rocforge.channel.dependencies import dependents
from rocforge.channel.index import Index, Section
from rocforge.channel.page import render_page
from rocforge.channel.solver import Solver
from rocforge.channel.stores import Store
from rocforge.errors import PublishError
from rocforge.progress import Progress
from rocforge.settings import Settings

# Each lost race is another publisher's success, so this bounds only the length of the queue.
_MOST_RACES_LOST = 100

Plan = Callable[[Index], Index]
"""What a section should become. It is asked again whenever another publisher got in first."""
Source = Path | Index
"""Where a package comes from: a local file, or another section of the same channel."""


@dataclass(frozen=True)
class Update:
    before: Index
    after: Index

    @property
    def added(self) -> list[str]:
        return sorted(self.after.records.keys() - self.before.records.keys())

    @property
    def removed(self) -> list[str]:
        return sorted(self.before.records.keys() - self.after.records.keys())

    @property
    def deleted(self) -> list[str]:
        return sorted(self.after.deleted.keys() - self.before.deleted.keys())

    @property
    def changes_anything(self) -> bool:
        return self.before != self.after

    @property
    def at_risk(self) -> set[str]:
        """Packages that stay, but need a name that loses a file or now hides conda-forge's."""
        old, new = self.before.records, self.after.records
        names = {record["name"] for record in new.values()} - {r["name"] for r in old.values()}
        names |= {old[file]["name"] for file in self.removed}
        return dependents(new, names) & old.keys()


class Transaction:
    def __init__(
        self, store: Store, settings: Settings, progress: Progress, *, dry_run: bool = False
    ) -> None:
        self.store = store
        self.solver = Solver(settings)
        self.progress = progress
        self._scratch = settings.scratch
        self.dry_run = dry_run
        self._uploaded: set[tuple[Section, str]] = set()

    def run(
        self, plans: Mapping[Section, Plan], sources: Mapping[str, Source] | None = None
    ) -> list[Update]:
        """Change each section. A refusal for any of them comes before the first write."""
        sources = sources or {}
        with self.progress.step("Checking the change"):
            updates = [self._propose(section, plan) for section, plan in plans.items()]
        if self.dry_run or not updates:
            return updates
        self.store.prepare(per_release=any(section.rocm for section in plans))
        for update in updates:
            self._upload(update, sources)
        done = [self._commit(update, plans[update.before.section], sources) for update in updates]
        # Even with no change: the last run may have been killed between index and page.
        self.store.update_page(lambda indexes: render_page(indexes, self.store.address))
        return done

    def _propose(self, section: Section, plan: Plan) -> Update:
        before = self.store.read(section)
        update = Update(before, plan(before))
        at_risk = update.at_risk
        problems = self.solver.solve(update.after.records, {*update.added, *at_risk}).problems
        # What conda-forge has already broken by moving on must not block every later change.
        broken_before = self.solver.solve(before.records, at_risk & problems.keys()).problems
        if failures := sorted(problems.keys() - broken_before.keys()):
            lines = [f"{file} would not install from {section}." for file in failures]
            lines[0] += "\n" + textwrap.indent(problems[failures[0]].strip(), "    ")
            raise refusal(lines, "Publish what is missing first, or in the same command.")
        return update

    def _upload(self, update: Update, sources: Mapping[str, Source]) -> None:
        section = update.before.section
        for name in update.added:
            if name in sources and (section, name) not in self._uploaded:
                with (
                    self.progress.step(f"Uploading {name} to {section}"),
                    self._local(name, sources[name]) as package,
                ):
                    self.store.upload(section, package, update.after.records[name])
                self._uploaded.add((section, name))

    def _commit(self, update: Update, plan: Plan, sources: Mapping[str, Source]) -> Update:
        section = update.before.section
        for losses in range(_MOST_RACES_LOST):
            if not update.changes_anything or self.store.commit(update.before, update.after):
                return update
            self.progress.note(f"    {section} changed meanwhile; checking again")
            time.sleep(random.uniform(0, 0.05 * losses))
            update = self._propose(section, plan)
            self._upload(update, sources)
        raise PublishError(f"{section} keeps changing under other publishers.", "Run it again.")

    @contextmanager
    def _local(self, name: str, source: Source) -> Iterator[Path]:
        if isinstance(source, Path):
            yield source
            return
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="channel-", dir=self._scratch) as folder:
            yield self.store.download(source, name, Path(folder))
