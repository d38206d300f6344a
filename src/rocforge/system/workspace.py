"""Where one build works. Builds that run at once each get their own."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from rocforge.errors import InputError
from rocforge.settings import Settings
from rocforge.system.cache import lock_of, remove_tree
from rocforge.system.cache_layout import cache_folder

_PLAIN_PATH = re.compile(r"[\w./+@=-]+")


@dataclass(frozen=True)
class Workspace:
    folder: Path
    """Empty at the start, and removed at the end."""
    downloads: Path
    """conda's package cache, which is kept but cannot be shared between running builds."""


def require_usable_folders(settings: Settings) -> None:
    for name, folder in (("CACHE", settings.cache), ("SCRATCH", settings.scratch)):
        if not _PLAIN_PATH.fullmatch(str(folder)):
            raise InputError(
                f"conda-build cannot work in {str(folder)!r}.",
                f"Set ROCFORGE_{name} to a path without spaces or punctuation.",
            )


@contextmanager
def workspace(settings: Settings) -> Iterator[Workspace]:
    """Take the first free place. What a killed build left in it is cleared away."""
    slots = cache_folder("conda", settings)
    for number in itertools.count():
        downloads = slots / str(number)
        if os.path.lexists(downloads) and not lock_of(downloads).exists():
            continue  # rocforge makes the lock first, so this is the user's
        lock = filelock.FileLock(lock_of(downloads))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        # Named after the cache too, as several caches may share one scratch folder.
        folder = settings.scratch / f"build-{slots.stat().st_ino:x}-{number}"
        try:
            remove_tree(folder)
            folder.mkdir(parents=True)
            downloads.mkdir(exist_ok=True)
            yield Workspace(folder, downloads)
        finally:
            try:
                remove_tree(folder)
            finally:
                lock.release()
        return
