"""The cache: its entries are made once and never seen half made, and it keeps to its limit.

All that lies in the cache's folder is rocforge's; `Settings` chooses a folder where that holds.
"""

import fcntl
import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocforge.errors import InputError, MachineError
from rocforge.files import read_json, remove_abandoned_drafts, sha256_of, write_atomically
from rocforge.progress import Progress
from rocforge.settings import CACHE_MARK, Settings

KINDS = {
    "roots": "build and test roots",
    "debs": "unpacked Debian packages, beyond what the roots share",
    "packages": "finished packages",
    "ccache": "compiled objects",
    "tools": "conda-build and other tools",
    "downloads": "source archives",
    "sources": "unpacked sources",
    "conda": "conda-forge's packages, for conda-build",
    "pkgs": "conda-forge's packages, for tools and tests",
    "repodata": "conda-forge's index",
    "apt": "apt's package lists",
    "logs": "logs",
}
"""The folders that `rocforge cache` counts and clears. Source pins are no such kind, and stay."""
MARKER = ".complete"
"""Written last into an entry. Its modification time is the entry's latest use."""
IN_USE = "in-use.lock"

_PLAIN_PATH = re.compile(r"[\w./+@=-]+")


def cache_folder(name: str, settings: Settings) -> Path:
    """Return one of the cache's folders. If it is a link into another cache, that is followed."""
    folder = settings.cache / name
    if not folder.is_dir():
        _prepare(settings)
        folder.mkdir(exist_ok=True)
    return folder.resolve() if folder.is_symlink() else folder


def _prepare(settings: Settings) -> None:
    if not (settings.cache / CACHE_MARK).exists():
        settings.cache.mkdir(parents=True, exist_ok=True)
        (settings.cache / CACHE_MARK).touch()


def digest(*inputs: object) -> str:
    """A short name for inputs that JSON can express."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def use(folder: Path) -> bool:
    """Whether `folder` is complete. If it is, this counts as a use."""
    if not (folder / MARKER).exists():
        return False
    with suppress(OSError):  # a read-only cache is still good to read
        os.utime(folder / MARKER)
    return True


def has(kind: str, name: str, settings: Settings) -> bool:
    """Whether an entry is complete. This is no use of it, and writes nothing."""
    return (settings.cache / kind / name / MARKER).exists()


def lock_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


@contextmanager
def locked(entry: Path, progress: Progress) -> Iterator[None]:
    """Hold `entry`'s lock, which the kernel releases however this process ends."""
    import filelock

    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_of(entry))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.note(f"    waiting for another rocforge, which is working on {entry}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def ensure(
    folder: Path, make: Callable[[Path], object], progress: Progress, *, resume: bool = False
) -> Path:
    """Return `folder`, which `make` fills first unless it is complete.

    It is filled where it will stay, because conda environments cannot be moved. What an
    interrupted attempt left behind is removed, unless `make` is able to `resume` from it.
    """
    if use(folder):
        return folder
    with locked(folder, progress):
        if not use(folder):
            if not resume:
                remove_tree(folder)
            folder.mkdir(exist_ok=True)
            make(folder)
            (folder / MARKER).touch()
    return folder


def remove_tree(folder: Path) -> None:
    """Remove a folder that rocforge made, even if parts are read-only. No link is followed."""
    if folder.is_symlink():
        folder.unlink()
    if not folder.exists():
        return
    (folder / MARKER).unlink(missing_ok=True)
    for parent, names, _ in os.walk(folder):
        for child in (Path(parent, name) for name in names):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)


def require_space(folder: Path, size: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < size:
        raise MachineError(
            f"{purpose} needs {size / 1e9:.1f} GB in {folder}, and {free / 1e9:.1f} GB is free.",
            "Free some space, or move it to a larger disk with ROCFORGE_CACHE or ROCFORGE_SCRATCH.",
        )


class Fingerprints:
    """Hashes of installed files, which are large and rarely change, so they are remembered."""

    def __init__(self, known: dict[str, list[str]]) -> None:
        self.known = known

    def of(self, path: Path) -> str:
        """The SHA-256 of a file, or of a folder's names and contents."""
        if path.is_dir():
            return self.of_all(sorted(filter(Path.is_file, path.rglob("*"))), path)
        status = path.stat()
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if self.known.get(str(path), [""])[0] != stamp:
            self.known[str(path)] = [stamp, sha256_of(path)]
        return self.known[str(path)][1]

    def of_all(self, paths: Iterable[Path], below: Path | None = None) -> str:
        named = [(str(p.relative_to(below or p.parent)), self.of(p)) for p in paths]
        return hashlib.sha256(json.dumps(named).encode()).hexdigest()


@contextmanager
def fingerprints(settings: Settings) -> Iterator[Fingerprints]:
    memo = settings.cache / "fingerprints.json"
    try:
        before = read_json(memo)
    except (OSError, ValueError):
        before = {}
    hashes = Fingerprints(dict(before))
    yield hashes
    if hashes.known != before:
        current = {path: entry for path, entry in hashes.known.items() if Path(path).exists()}
        write_atomically(memo, json.dumps(current))


@dataclass(frozen=True)
class Workspace:
    """Where one build works. Builds that run at once each get their own."""

    folder: Path
    """Empty at the start, and removed at the end."""
    downloads: Path
    """conda's package cache, which is kept but cannot be shared between running builds."""


def require_usable_folders(settings: Settings) -> None:
    for name, folder in (("CACHE", settings.cache), ("SCRATCH", settings.scratch)):
        # conda would take what follows /t/ in the staging channel's address for a token.
        if not _PLAIN_PATH.fullmatch(str(folder)) or (name == "SCRATCH" and "t" in folder.parts):
            raise InputError(
                f"conda-build cannot work in {str(folder)!r}.",
                f"Set ROCFORGE_{name} to a path without spaces, punctuation or a folder `t`.",
            )


@contextmanager
def workspace(settings: Settings) -> Iterator[Workspace]:
    """Take the first free place. What a killed build left in it is cleared away."""
    import filelock

    slots = cache_folder("conda", settings)
    for number in itertools.count():
        downloads = slots / str(number)
        lock = filelock.FileLock(lock_of(downloads))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        folder = settings.scratch / f"{_workspace_prefix(settings)}{number}"
        try:
            remove_tree(folder)
            folder.mkdir(parents=True)
            downloads.mkdir(exist_ok=True)
            (downloads / MARKER).touch()
            yield Workspace(folder, downloads)
        finally:
            try:
                remove_tree(folder)
            finally:
                lock.release()
        return


def _workspace_prefix(settings: Settings) -> str:
    """Workspaces are named after their cache, as several caches may share one scratch folder."""
    return f"build-{cache_folder('conda', settings).stat().st_ino:x}-"


@contextmanager
def held(settings: Settings) -> Iterator[None]:
    """While any process is inside this block, nothing is deleted from the cache."""
    with _lock(settings, fcntl.LOCK_SH):
        yield


@contextmanager
def in_use(settings: Settings) -> Iterator[None]:
    """Hold the cache for a command, and trim it afterwards if the command has added to it."""
    started, before = time.time(), _last_changes(settings)
    is_interrupted = False
    try:
        with held(settings):
            yield
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        if not is_interrupted and _last_changes(settings) != before:
            trim(settings, keep_since=started - 1)  # file times are coarser than the clock


def entries(kind: str, settings: Settings) -> list[Path]:
    """List the entries of one kind. A folder that is a link has none: it is another cache's."""
    folder = settings.cache / kind
    if folder.is_symlink() or not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if path.suffix != ".lock")


def usage(settings: Settings) -> dict[str, int]:
    """Return the bytes that each kind takes. A file with several names counts once."""
    tally = _Tally()
    return {kind: sum(map(tally.add, entries(kind, settings))) for kind in KINDS}


def trim(settings: Settings, keep_since: float | None = None) -> list[Path]:
    """Delete what killed runs left, and then what was used longest ago until the rest fits."""
    deleted = []
    # While another build holds the lock, the last one to finish will do this.
    with suppress(BlockingIOError), _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
        _remove_leftovers(settings)
        tally = _Tally()
        total = sum(tally.add(entry) for kind in KINDS for entry in entries(kind, settings))
        for last_use, entry in _oldest_first(settings) if total > settings.cache_limit else ():
            if total <= settings.cache_limit or last_use >= (keep_since or time.time()):
                break
            total -= tally.remove(entry)
            _remove(entry)
            deleted.append(entry)
    return deleted


def clear(settings: Settings, kinds: Iterable[str]) -> None:
    try:
        with _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
            _remove_leftovers(settings)
            for entry in [entry for kind in kinds for entry in entries(kind, settings)]:
                _remove(entry)
    except BlockingIOError:
        raise MachineError("A build is using the cache.", "Clear it when that ends.") from None


@contextmanager
def _lock(settings: Settings, mode: int) -> Iterator[None]:
    _prepare(settings)
    with (settings.cache / IN_USE).open("a+") as file:
        fcntl.flock(file, mode)
        yield


def _last_changes(settings: Settings) -> list[int]:
    folders = (*(settings.cache / kind for kind in KINDS), settings.scratch)
    return [folder.stat().st_mtime_ns for folder in folders if folder.exists()]


def _remove_leftovers(settings: Settings) -> None:
    """Clear the scratch folder after killed runs. It may hold the user's files too."""
    import filelock

    remove_abandoned_drafts(settings.scratch)
    for slot in entries("conda", settings):
        with suppress(filelock.Timeout), filelock.FileLock(lock_of(slot), blocking=False):
            remove_tree(settings.scratch / f"{_workspace_prefix(settings)}{slot.name}")


def _oldest_first(settings: Settings) -> list[tuple[float, Path]]:
    """Return what may be trimmed, by last use. Using a root uses its Debian packages too."""
    used = {
        entry: (entry / MARKER if (entry / MARKER).exists() else entry).lstat().st_mtime
        for kind in KINDS
        if kind != "ccache"  # which keeps to a limit of its own
        for entry in entries(kind, settings)
    }
    for root in filter(lambda root: (root / MARKER).exists(), entries("roots", settings)):
        with suppress(OSError, ValueError):
            for package in read_json(root / "packages.json")["packages"]:
                if (deb := settings.cache / "debs" / package["sha256"]) in used:
                    used[deb] = max(used[deb], used[root])
    return [(used[entry], entry) for entry in sorted(used, key=used.__getitem__)]


def _remove(entry: Path) -> None:
    if entry.is_dir():
        remove_tree(entry)
    else:
        entry.unlink(missing_ok=True)
    lock_of(entry).unlink(missing_ok=True)


class _Tally:
    """Counts the names of each file, since entries share files and only the last name frees it."""

    def __init__(self) -> None:
        self._names: Counter[int] = Counter()

    def add(self, entry: Path) -> int:
        """Return the size of the entry's files that no earlier entry has."""
        total = 0
        for inode, size in _files(entry):
            self._names[inode] += 1
            if self._names[inode] == 1:
                total += size
        return total

    def remove(self, entry: Path) -> int:
        """Return the size of the entry's files that no remaining entry has."""
        total = 0
        for inode, size in _files(entry):
            self._names[inode] -= 1
            if self._names[inode] == 0:
                total += size
        return total


def _files(entry: Path) -> Iterator[tuple[int, int]]:
    """Yield the inode of each file, and the bytes that it takes on the disk."""
    is_folder = entry.is_dir() and not entry.is_symlink()
    inside = (f"{parent}/{name}" for parent, _, names in os.walk(entry) for name in names)
    for path in inside if is_folder else [str(entry)]:
        with suppress(FileNotFoundError):  # a running build has just removed it
            status = os.lstat(path)
            yield status.st_ino, status.st_blocks * 512
