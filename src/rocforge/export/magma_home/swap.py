"""Replacing a folder so that readers see the old one or the new one, and never neither."""

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocforge.progress import Progress
from rocforge.system.cache import locked, remove_tree

_SYS_RENAMEAT2 = 316  # on x86-64; glibc has a wrapper only from 2.28
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def swapping(folder: Path, progress: Progress) -> Iterator[Path]:
    """Yield an empty sibling, which takes `folder`'s place if the block succeeds."""
    draft, old = (folder.with_name(f".{folder.name}.{end}") for end in ("new", "old"))
    with locked(folder.with_name(f".{folder.name}"), progress):
        if os.path.lexists(old) and not os.path.lexists(folder):
            old.rename(folder)
        _remove(draft, old)
        draft.mkdir()
        try:
            yield draft
            if not os.path.lexists(folder):
                draft.rename(folder)
            elif not _exchange(draft, folder):
                # NFS cannot exchange. If this is cut short, the next run puts the old one back.
                folder.rename(old)
                draft.rename(folder)
                _remove(old)
        finally:
            _remove(draft)


def _exchange(first: Path, second: Path) -> bool:
    names = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    if ctypes.CDLL(None, use_errno=True).syscall(_SYS_RENAMEAT2, *names, _RENAME_EXCHANGE) == 0:
        return True
    number = ctypes.get_errno()
    if number in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(number, os.strerror(number), str(second))


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_symlink():
            path.unlink()
        else:
            remove_tree(path)
