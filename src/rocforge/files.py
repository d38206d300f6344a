"""Naming and hashing files, and writing them so that a crash leaves the old one or the new one."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocforge.drafts import draft_in
from rocforge.errors import InputError


def user_path(text: str | Path) -> Path:
    """Return a path that a person typed, with `~` expanded. It need not exist."""
    shown = repr(str(text)[:200])
    try:
        path = Path(text).expanduser()
    except (RuntimeError, ValueError):
        raise InputError(
            f"{shown} starts with a home folder that does not exist.", "Write the path in full."
        ) from None
    try:
        path.stat()
    except ValueError:
        raise InputError(f"{shown} cannot be a file's name.", "Correct it.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise InputError(
                f"{shown} is no usable path: {error.strerror}.", "Correct it."
            ) from None
    return path


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yield a path to write, which takes `destination`'s place only if the block succeeds."""
    with draft_in(destination.parent) as partial:
        yield partial
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(destination)


def write_atomically(destination: Path, content: str | bytes) -> None:
    with replacing(destination) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def link_or_copy(source: Path, destination: Path) -> None:
    """Place a file that will never be modified, sharing its blocks where that is possible."""
    with replacing(destination) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)
