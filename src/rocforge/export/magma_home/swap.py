"""Replacing an installed folder in one step, and keeping whatever the user has put into it."""

import ctypes
import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocforge import ownership
from rocforge.progress import Progress
from rocforge.system.cache import locked, remove_tree

_SYS_RENAMEAT2 = 316  # on x86-64; glibc has a wrapper only from 2.28
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def swapping(folder: Path, progress: Progress) -> Iterator[Path]:
    """Yield an empty sibling, which takes `folder`'s place if the block succeeds.

    Only the files in `folder`'s manifest are dropped; the others move into the new folder.
    A folder without a manifest, or a link, is moved aside whole.
    """
    draft, old = (folder.with_name(f".{folder.name}.rocforge-{end}") for end in ("new", "old"))
    with locked(folder.with_name(f".{folder.name}"), progress):
        if old.exists() and not os.path.lexists(folder):
            old.rename(folder)
        remove_tree(old)
        remove_tree(draft)
        draft.mkdir()
        try:
            yield draft
            ownership.record(draft)
            if folder.is_symlink() or (_has_files(folder) and not ownership.has_manifest(folder)):
                progress.note(f"    {folder} is now {ownership.set_aside(folder).name}")
            if not folder.exists():
                draft.rename(folder)
                return
            for kept in _carry_over(folder, draft):
                progress.note(f"    a file of yours is now {folder / kept.relative_to(draft)}")
            if not _exchange(draft, folder):
                # NFS cannot exchange. If this is cut short, the next run puts the old one back.
                folder.rename(old)
                draft.rename(folder)
                remove_tree(old)
        finally:
            remove_tree(draft)


def _has_files(folder: Path) -> bool:
    return any(ownership.files_in(folder))


def _carry_over(folder: Path, draft: Path) -> list[Path]:
    """Give the user's files their places in `draft`. Return those that needed another name."""
    renamed = []
    users = set(ownership.files_in(folder)) - ownership.owned_files(folder) - {ownership.MANIFEST}
    for name in sorted(users):
        place = draft / name
        if obstacle := ownership.obstacle_to(draft, name):
            place = ownership.spare_name(obstacle) / place.relative_to(obstacle)
            renamed.append(place)
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(folder / name, place, follow_symlinks=False)
        except OSError:
            shutil.copy2(folder / name, place, follow_symlinks=False)
    for parent, folders, files in os.walk(folder):
        name = os.path.relpath(parent, folder)
        if not folders and not files and not ownership.obstacle_to(draft, name):
            (draft / name).mkdir(parents=True)
    return renamed


def _exchange(first: Path, second: Path) -> bool:
    names = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    if ctypes.CDLL(None, use_errno=True).syscall(_SYS_RENAMEAT2, *names, _RENAME_EXCHANGE) == 0:
        return True
    number = ctypes.get_errno()
    if number in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(number, os.strerror(number), str(second))
