"""Hidden names for what is still being written, and the removal of what killed runs left.

A draft's name says which process writes it, so the next command that writes into the same folder
can tell an abandoned draft from one that is still growing.
"""

import functools
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"\.rocforge-(?P<machine>\w{8})-(?P<process>[0-9]{1,9})-\w{8}\.partial")
# Nothing shows whether a process on another machine is alive, so its drafts go by age.
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yield a free name in `folder`, for a file or a folder. What still has it at the end goes."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder)
    draft = folder / f".rocforge-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.partial"
    try:
        yield draft
    finally:
        _remove(draft)


def _remove_abandoned(folder: Path) -> None:
    for path in list(folder.glob(".rocforge-*.partial")):
        with suppress(OSError):  # it is another user's, or another run has just removed it
            if (name := _NAME.fullmatch(path.name)) and _is_abandoned(path, name):
                _remove(path)


def _is_abandoned(draft: Path, name: re.Match[str]) -> bool:
    if name["machine"] != _machine():
        return time.time() - draft.lstat().st_ctime > _ABANDONED_AFTER_SECONDS
    try:
        os.kill(int(name["process"]), 0)
    except ProcessLookupError:
        return True
    return False


@functools.cache
def _machine() -> str:
    """Return a tag that is shared by exactly the processes that see each other's ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = Path("/proc/self/ns/pid").readlink()
    except OSError:
        return secrets.token_hex(4)
    return hashlib.sha256(f"{boot}{namespace}".encode()).hexdigest()[:8]


def _remove(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft)
    else:
        draft.unlink(missing_ok=True)
