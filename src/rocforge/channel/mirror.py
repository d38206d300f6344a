"""A copy of a channel that also holds what it needs from conda-forge, for a site with no network.

Files come first and each index last, so a mirror that was killed offers only what it has.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from rocforge.channel.index import Index, Section
from rocforge.channel.page import update_page
from rocforge.channel.records import NOARCH, SUBDIR, Record, exact_spec
from rocforge.channel.series import matching, name_in
from rocforge.channel.solver import Solutions, Solver
from rocforge.channel.stores import Store, blobs_at, read_log, require_sections
from rocforge.channel.stores.base import keep_current, name_taken
from rocforge.channel.stores.disk import Disk
from rocforge.channel.stores.indexed import IndexedStore
from rocforge.errors import InputError, MachineError
from rocforge.files import scratch_folder
from rocforge.progress import Progress
from rocforge.resolve import identity
from rocforge.settings import Settings
from rocforge.system.conda import conda_forge_address
from rocforge.verify.report import SUFFIX

FROM_CONDA_FORGE = "rocforge_from_conda_forge"
"""The key that marks conda-forge's records in a mirror's index."""


@dataclass
class Mirrored:
    """What one run changed."""

    sections: list[Section] = field(default_factory=list)
    copied: dict[str, int] = field(default_factory=dict)
    """The size of each file, by its path in the mirror."""
    withdrawn: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Files:
    ours: set[str] = field(default_factory=set)
    outside: dict[str, Record] = field(default_factory=dict)
    """conda-forge's records, by file name."""


class Mirror:
    def __init__(self, source: Store, folder: Path, settings: Settings, progress: Progress) -> None:
        self._source = source
        self._folder = folder
        self._disk = Disk(folder)
        self.store = IndexedStore(self._disk, progress)
        self._settings = settings
        self._solver = Solver(settings)
        self._progress = progress
        self._changes = Mirrored()

    def update(self, specs: Sequence[str]) -> Mirrored:
        """Bring in what `specs` install, or else everything. Earlier runs' specs still count."""
        earlier = self._earlier_requests()
        request = [spec.strip() for spec in specs]
        requests = [*(each for each in earlier if each != request), request]
        if earlier and not request:
            requests = earlier
        indexes = list(map(self._source.read, require_sections(self._source)))
        log = read_log(self._source, indexes)
        indexes = [i.following(log) for i in indexes if self._source.named in (None, i.section)]

        if earlier:  # A yank must arrive even if conda-forge is out of reach.
            with self._locked():
                self.store.append_to_log(log.events)
                for index in indexes:
                    self._commit(index, _Files())
        with self._progress.step("Solving"):
            selections = self._select(indexes, requests, required=request)
        with self._locked():
            self.store.become_mirror(bool(self._source.per_release()), requests)
            self.store.append_to_log(log.events)
            for index, selection in zip(indexes, selections, strict=True):
                self._copy(index, selection)
                self._commit(index, selection)
            update_page(self.store, self._solver, is_mirror=True)
        self._changes.sections = self.store.sections()
        return self._changes

    def _earlier_requests(self) -> list[list[str]]:
        if (requests := self.store.mirrored_specs()) is not None:
            return requests
        if any(not name.startswith((".", "lost+found")) for name in self._disk.children("")):
            raise InputError(
                f"{self._folder} holds something other than a mirror.",
                "Give --to a new or empty folder.",
            )
        return []

    def _locked(self) -> FileLock:
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / ".mirror.lock")

    # Choosing the files.

    def _select(
        self, indexes: Sequence[Index], requests: Sequence[Sequence[str]], required: Sequence[str]
    ) -> list[_Files]:
        """Each of the `required` specs must install from some section."""
        selections = []
        installed: set[str] = set()
        reasons: dict[str, str] = {}
        for index in indexes:
            selections.append(selection := _Files())
            for request in requests:
                if request:
                    solutions = self._solve(index, request)
                    selection.ours.update(*solutions.files.values())
                else:
                    solutions = self._solve_all(index)
                    selection.ours.update(index.records)
                selection.outside.update(solutions.outside)
                installed.update(*solutions.files)
                for specs, reason in solutions.problems.items():
                    reasons |= dict.fromkeys(specs, reason.strip())
        for spec in sorted(reasons.keys() - installed):
            if spec in required:
                raise InputError(
                    f"{spec[:200]} cannot be installed from the channel:\n{reasons[spec]}",
                    "`rocforge list` shows what the channel offers.",
                )
            if not _chooses_gpus(spec):
                self._progress.note(f"    warning: {spec} cannot be installed from the channel")
        return selections

    def _solve(self, index: Index, request: Sequence[str]) -> Solutions[tuple[str, ...]]:
        """Solve for the specs together and for each alone, for the GPUs named or else for all."""
        wanted = tuple(spec for spec in request if not _chooses_gpus(spec))
        if not wanted:
            raise InputError("Only a GPU was named.", "Name a product too, such as pytorch-rocm.")
        choices: list[tuple[str, ...]] = [(spec,) for spec in request if _chooses_gpus(spec)]
        if not choices:
            names = {record["name"] for record in index.records.values()}
            choices = [(), *((name,) for name in sorted(names) if identity.selected_gpu(name))]
        # Two releases of a product cannot share an environment. Any of conda-forge's packages
        # must be able to share one with each.
        products = [spec for spec in wanted if matching(index.records, name_in(spec), None)]
        others = tuple(spec for spec in wanted if spec not in products)
        groups = {wanted, *((product,) for product in products)}
        groups.update((product, *others) for product in products)
        questions = [(*group, *choice) for group in sorted(groups) for choice in choices]
        return self._solver.solve_for_mirror(index.records, questions)

    def _solve_all(self, index: Index) -> Solutions[tuple[str, ...]]:
        """Solve for one of each group of packages that ask the same of conda-forge."""
        names = {record["name"] for record in index.records.values()}
        samples = {}
        for record in index.records.values():
            outside = {name: spec for spec in record["depends"] if (name := name_in(spec))}
            needs = {spec for name, spec in outside.items() if name not in names}
            if needs and identity.ARCH_PACKAGE not in outside:
                samples[record["name"], record["version"], frozenset(needs)] = record
        questions = [(exact_spec(record),) for record in samples.values()]
        return self._solver.solve_for_mirror(index.records, questions)

    # Copying them.

    def _copy(self, index: Index, selection: _Files) -> None:
        section = index.section
        have = {**self.store.read(section).stored, **self.store.read_noarch(section).records}
        wanted = {name: index.records[name] for name in selection.ours} | {**selection.outside}
        keys = {name: section.key(record["subdir"], name) for name, record in wanted.items()}
        blobs = self._disk
        conda_forge = blobs_at(conda_forge_address(self._settings), self._progress)

        def is_there(name: str) -> bool:
            record = wanted[name]
            if name in have and have[name].get("sha256") != record.get("sha256"):
                raise name_taken(name, self.store.address(section))
            if blobs.size(keys[name]) != record.get("size"):
                return False
            # A file that no index lists is from a run that was killed.
            return name in have or blobs.hash_contents(keys[name]) == record.get("sha256")

        def copy(name: str) -> None:
            record, key = wanted[name], keys[name]
            with scratch_folder(self._folder) as folder:
                if name in selection.outside:
                    conda_forge.save(f"{record['subdir']}/{name}", folder / name, record["sha256"])
                else:
                    self._source.download(index, name, folder)
                # The package comes last, since it stands for both.
                for suffix in (SUFFIX, ""):
                    if (file := folder / (name + suffix)).exists():
                        blobs.take(key + suffix, file)
            self._changes.copied[key] = record.get("size", 0)

        lacking = [name for name in sorted(wanted) if not is_there(name)]
        # A report can gain a real GPU's verdict, which shows in the package's record.
        for name in selection.ours.difference(lacking):
            if have.get(name) != wanted[name] or blobs.size(keys[name] + SUFFIX) is None:
                self._copy_report(keys[name] + SUFFIX)
        if not lacking:
            return
        size = sum(wanted[name].get("size", 0) for name in lacking)
        if (free := shutil.disk_usage(self._folder).free) < size:
            raise MachineError(
                f"The mirror needs {size / 1e9:.1f} GB more, and {free / 1e9:.1f} GB is free.",
                "Free some space, or name fewer products and GPUs.",
            )
        title = f"Copying {len(lacking)} packages ({size / 1e6:,.0f} MB) into {section}"
        with self._progress.step(title):
            self._progress.map(copy, lacking, "packages")

    def _copy_report(self, key: str) -> None:
        if isinstance(self._source, IndexedStore) and (report := self._source.blobs.read(key)):
            keep_current(self.store.blobs, key, lambda _: report.content)

    def _commit(self, source: Index, selection: _Files) -> None:
        """Offer what the mirror has and the source still offers, with conda-forge's packages."""
        section = source.section
        before, noarch = self.store.read(section), self.store.read_noarch(section)
        held = before.stored.keys() | selection.ours
        ours = {name: record for name, record in source.records.items() if name in held}
        outside = {n: r for n, r in before.records.items() if FROM_CONDA_FORGE in r}
        outside |= noarch.records
        outside |= {n: r | {FROM_CONDA_FORGE: True} for n, r in selection.outside.items()}
        if not ours and not before.is_stored:
            return
        # In one index, conda-forge's builds of a name would compete with ours.
        names = {record["name"] for record in source.records.values()}
        outside = {name: record for name, record in outside.items() if record["name"] not in names}
        by_subdir = {
            subdir: {name: record for name, record in outside.items() if record["subdir"] == subdir}
            for subdir in (NOARCH, SUBDIR)
        }
        after = replace(
            source,
            records=by_subdir[SUBDIR] | ours,
            history=(),
            withdrawn={name: entry for name, entry in source.withdrawn.items() if name in held},
        ).following(self.store.read_log())
        self.store.write_noarch(section, by_subdir[NOARCH])
        if after != before:
            self.store.commit(before, after)
        self.store.finish(section)
        gone = before.records.keys() - after.records.keys()
        self._changes.withdrawn += [section.key(SUBDIR, name) for name in sorted(gone)]


def _chooses_gpus(spec: str) -> bool:
    name = name_in(spec)
    return name == identity.GPU_MUTEX or identity.selected_gpu(name) is not None
