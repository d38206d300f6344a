"""The store of unpacked Debian packages, from which every root takes its files by hard link."""

import io
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from rocforge.catalog.debian_lock import Deb
from rocforge.progress import Progress
from rocforge.roots import apt_sources, unpack
from rocforge.roots.fetch import fetch_debs, file_of
from rocforge.roots.manifest import FILE, SystemPackage, read_manifest
from rocforge.settings import Settings
from rocforge.system import cache, host_tools
from rocforge.system.process import Log

Locator = Callable[[Deb], Sequence[str]]
"""Gives the URLs to try for a package, in order."""

_SPARE_BYTES = 500 * 10**6
_CONNECTIONS = 3
_BATCH_BYTES = 20 * 10**6
_BATCH_PACKAGES = 40


class Store:
    """One folder for each .deb, named by its SHA-256.

    Deleting an entry harms no root, because the root has its own links to the files.
    """

    def __init__(self, settings: Settings, log: Log, progress: Progress) -> None:
        self._settings = settings
        self._log = log
        self._progress = progress

    def files_of(self, deb: Deb) -> Path:
        return self._entry(deb) / "files"

    def add(
        self, debs: Sequence[Deb], locate: Locator, archives: Path, purpose: str, reserve: int = 0
    ) -> None:
        """Make sure that the store has `debs`. Downloads wait in `archives` to be unpacked."""
        self._adopt(self._missing(debs))
        if missing := self._missing(debs):
            host_tools.require(host_tools.APT_TOOLS, self._settings, self._progress)
            download = sum(deb.size for deb in missing)
            unpacked = sum(deb.installed_size for deb in missing)
            archives.mkdir(parents=True, exist_ok=True)
            # The downloads are gone by the time that the reserve is used.
            spare = max(download + _SPARE_BYTES, reserve if self._shares_disk_with_scratch else 0)
            cache.require_space(archives, unpacked + spare, purpose)
            urls = {deb: locate(deb) for deb in missing}
            sizes = f"{download / 1e6:.0f} MB, {unpacked / 1e9:.1f} GB unpacked"
            with self._progress.step(f"Downloading {len(missing)} packages ({sizes})"):
                self._download_and_unpack(urls, archives)
        cache.remove_tree(archives)

    @property
    def _shares_disk_with_scratch(self) -> bool:
        scratch = self._settings.scratch
        nearest = next(filter(Path.exists, (scratch, *scratch.parents)))
        return nearest.stat().st_dev == self._settings.cache.stat().st_dev

    def _entry(self, deb: Deb) -> Path:
        return self._settings.cache / "debs" / deb.sha256

    def _missing(self, debs: Sequence[Deb]) -> list[Deb]:
        return [deb for deb in debs if not cache.use(self._entry(deb))]

    def _adopt(self, debs: Sequence[Deb]) -> None:
        """Take packages from the roots that have them, which costs no download and no space."""
        wanted = {deb.sha256: deb for deb in debs}
        for marker in sorted(self._settings.cache.glob(f"roots/*/{cache.MARKER}")):
            if not wanted:
                return
            if not marker.with_name(FILE).exists():
                continue
            root, packages = marker.with_name("root"), read_manifest(marker.parent)
            owners = Counter(file for package in packages for file in package.files)
            for package in packages:
                if package.sha256 in wanted and _is_intact(package, root, owners):
                    link = partial(_link_from_root, root, package)
                    cache.ensure(self._entry(wanted.pop(package.sha256)), link, self._progress)

    def _download_and_unpack(self, urls: dict[Deb, Sequence[str]], archives: Path) -> None:
        """Unpack on every core while later packages are still arriving."""
        cores = len(os.sched_getaffinity(0))
        network, processors = threading.Semaphore(_CONNECTIONS), threading.Semaphore(cores)
        configuration = apt_sources.host_configuration()
        failures: list[Exception] = []

        def process(batch: list[Deb]) -> list[Deb]:
            try:
                with network:
                    if failures:
                        return []
                    fetch_debs(
                        {deb: urls[deb] for deb in batch}, archives, configuration, self._log
                    )
                for deb in batch:
                    with processors:
                        self._unpack(deb, file_of(deb, archives))
            except Exception as error:  # work that has begun is finished, so that it is kept
                failures.append(error)
                return []
            return batch

        done: list[Deb] = []
        total = sum(deb.size for deb in urls)
        # Unlike an executor, this pool does not wait for its threads after Ctrl-C.
        with ThreadPool(cores + _CONNECTIONS) as pool:
            for batch in pool.imap_unordered(process, _batches(list(urls))):
                done += batch
                share = sum(deb.size for deb in done) / total
                self._progress.advance(len(done), len(urls), "packages", share)
        if failures:
            raise failures[0]

    def _unpack(self, deb: Deb, file: Path) -> None:
        cache.ensure(
            self._entry(deb),
            lambda entry: unpack.extract(file, entry / "files", self._log),
            Progress(io.StringIO()),  # two suites share many packages, and each wait is short
        )
        file.unlink()


def _batches(debs: Sequence[Deb]) -> Iterator[list[Deb]]:
    """Yield the largest packages first and alone, and small ones in groups for one connection."""
    batch: list[Deb] = []
    for deb in sorted(debs, key=lambda deb: -deb.size):
        batch.append(deb)
        if len(batch) == _BATCH_PACKAGES or sum(deb.size for deb in batch) >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _is_intact(package: SystemPackage, root: Path, owners: Counter[str]) -> bool:
    """Whether `root` still has all of a package's files, and no other package replaced one."""
    return all(owners[file] == 1 and os.path.lexists(f"{root}{file}") for file in package.files)


def _link_from_root(root: Path, package: SystemPackage, entry: Path) -> None:
    (entry / "files").mkdir()
    for file in package.files:
        destination = Path(f"{entry}/files{file}")
        destination.parent.mkdir(parents=True, exist_ok=True)
        unpack.share(f"{root}{file}", str(destination))
