"""Keeping the cache within its limit, without taking anything from a build that is running."""

import fcntl
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.settings import Settings
from rocforge.system.cache import MARKER, lock_of, remove_tree
from rocforge.system.cache_layout import IN_USE, KINDS, entries, prepare

# Our own packages, as rattler unpacked them: gigabytes that no later build will ask for.
_UNPACKED_FOR_TESTING = "*-rocm[0-9]*_h*"

_Inode = tuple[int, int]


@contextmanager
def in_use(settings: Settings) -> Iterator[None]:
    """While any process is inside this block, nothing is deleted."""
    with _lock(settings, fcntl.LOCK_SH):
        yield


def usage(settings: Settings) -> dict[str, int]:
    """Return the bytes that each kind takes. A file with several names counts once."""
    tally = _Tally()
    return {kind: sum(map(tally.add, entries(kind, settings))) for kind in KINDS}


def trim(settings: Settings, keep_since: float | None = None) -> list[Path]:
    """Delete what was used longest ago until the rest fits. ccache trims itself."""
    deleted = []
    # While another build holds the lock, the last one to finish will do this.
    with suppress(BlockingIOError), _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for copy in entries("pkgs", settings):
            if copy.match(_UNPACKED_FOR_TESTING):
                _remove(copy)
        tally = _Tally()
        total = sum(tally.add(entry) for kind in KINDS for entry in entries(kind, settings))
        for last_use, entry in _oldest_first(settings):
            if total <= settings.cache_limit or last_use >= (keep_since or time.time()):
                break
            total -= tally.remove(entry)
            _remove(entry)
            deleted.append(entry)
    return deleted


def clear(settings: Settings, kinds: Iterable[str]) -> None:
    try:
        with _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for entry in [entry for kind in kinds for entry in entries(kind, settings)]:
                _remove(entry)
    except BlockingIOError:
        raise MachineError("A build is using the cache.", "Clear it when that ends.") from None


@contextmanager
def _lock(settings: Settings, mode: int) -> Iterator[None]:
    prepare(settings)
    with (settings.cache / IN_USE).open("a+") as file:
        fcntl.flock(file, mode)
        yield


def _oldest_first(settings: Settings) -> list[tuple[float, Path]]:
    """Return what may be trimmed, by last use. Using a root uses its Debian packages too."""
    used = {
        entry: (entry / MARKER if (entry / MARKER).exists() else entry).stat().st_mtime
        for name, kind in KINDS.items()
        if kind.trimmed
        for entry in entries(name, settings)
    }
    for root in entries("roots", settings):
        with suppress(OSError, ValueError, LookupError, TypeError):  # an old or unfinished root
            for package in json.loads((root / "packages.json").read_bytes())["packages"]:
                if (deb := settings.cache / "debs" / package["sha256"]) in used:
                    used[deb] = max(used[deb], used[root])
    return [(used[entry], entry) for entry in sorted(used, key=used.__getitem__)]


def _remove(entry: Path) -> None:
    if entry.is_dir():
        remove_tree(entry)
        lock_of(entry).unlink(missing_ok=True)  # last, as it shows that the entry is ours
    else:
        entry.unlink(missing_ok=True)
    with suppress(OSError):  # it still holds something
        entry.parent.rmdir()


class _Tally:
    """Counts the names of each file, since entries share files and only the last name frees it."""

    def __init__(self) -> None:
        self._names: Counter[_Inode] = Counter()

    def add(self, entry: Path) -> int:
        """Return the size of the entry's files that no earlier entry has."""
        total = 0
        for inode, size in _files(entry):
            self._names[inode] += 1
            total += size if self._names[inode] == 1 else 0
        return total

    def remove(self, entry: Path) -> int:
        """Return the size of the entry's files that no remaining entry has."""
        total = 0
        for inode, size in _files(entry):
            self._names[inode] -= 1
            total += size if self._names[inode] == 0 else 0
        return total


def _files(entry: Path) -> Iterator[tuple[_Inode, int]]:
    inside = (Path(parent, name) for parent, _, names in os.walk(entry) for name in names)
    for path in inside if entry.is_dir() else [entry]:
        with suppress(FileNotFoundError):  # a running build has just removed it
            status = path.lstat()
            yield (status.st_dev, status.st_ino), status.st_blocks * 512
