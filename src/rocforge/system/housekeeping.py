"""Keeping the cache within its limit, without taking anything from a build that is running."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.settings import Settings
from rocforge.system.cache import MARKER, remove_tree

# Only these are ever deleted, in case the cache was pointed at a folder with other things in it.
KINDS = {
    "roots": "build and test roots",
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
    "tests": "the test suite's stand-ins",
}
_TRIMMED_BY_ENTRY = ("roots", "packages", "downloads", "sources")
# Our own packages, as rattler unpacked them: gigabytes that no later build will ask for.
_UNPACKED_FOR_TESTING = "pkgs/*-rocm[0-9]*_h*"


@dataclass(frozen=True)
class Entry:
    path: Path
    last_used: float


@contextmanager
def in_use(settings: Settings) -> Iterator[None]:
    """While any process is inside this block, nothing is deleted."""
    with _lock(settings, fcntl.LOCK_SH):
        yield


def usage(settings: Settings) -> dict[str, int]:
    """Bytes by kind. A file with several names counts once."""
    seen: set[int] = set()
    return {kind: _size(settings.cache / kind, seen) for kind in KINDS}


def trim(settings: Settings, keep_since: float | None = None) -> list[Path]:
    """Delete what was used longest ago until the rest fits. ccache trims itself."""
    deleted = []
    try:
        with _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for copy in filter(Path.is_dir, settings.cache.glob(_UNPACKED_FOR_TESTING)):
                remove_tree(copy)
            excess = sum(usage(settings).values()) - settings.cache_limit
            for entry in sorted(_entries(settings), key=lambda entry: entry.last_used):
                if excess <= 0 or entry.last_used >= (keep_since or time.time()):
                    break
                excess -= _size(entry.path, set())
                remove_tree(entry.path)
                deleted.append(entry.path)
    except BlockingIOError:
        pass  # the last build to finish will do it
    return deleted


def clear(settings: Settings, kinds: Iterable[str]) -> None:
    try:
        with _lock(settings, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for kind in kinds:
                # Were this interrupted, what is left must not pass for complete.
                for marker in (settings.cache / kind).glob(f"*/{MARKER}"):
                    marker.unlink()
                remove_tree(settings.cache / kind)
    except BlockingIOError:
        raise MachineError("A build is using the cache.", "Clear it when that ends.") from None


@contextmanager
def _lock(settings: Settings, mode: int) -> Iterator[None]:
    settings.cache.mkdir(parents=True, exist_ok=True)
    with (settings.cache / "in-use.lock").open("a+") as file:
        fcntl.flock(file, mode)
        yield


def _entries(settings: Settings) -> Iterator[Entry]:
    for kind in _TRIMMED_BY_ENTRY:
        for folder in filter(Path.is_dir, (settings.cache / kind).glob("*")):
            stamp = folder / MARKER if (folder / MARKER).exists() else folder
            yield Entry(folder, stamp.stat().st_mtime)


def _size(folder: Path, seen: set[int]) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                status = Path(parent, name).lstat()
            except FileNotFoundError:
                continue  # a running build has just removed it
            if status.st_ino not in seen:
                seen.add(status.st_ino)
                total += status.st_blocks * 512
    return total
