"""Entries in the cache: made once, by one process at a time, and never seen half made."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.progress import Progress

MARKER = ".complete"
"""Written last into a cached folder. Its modification time is the folder's latest use."""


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
            "Free some space, or set ROCFORGE_CACHE to a folder on a larger disk.",
        )
