"""Hashing files, and writing them so that a crash leaves the old one or the new one."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yield a path to write, which takes `destination`'s place only if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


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
