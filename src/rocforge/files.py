"""Naming and hashing files, and writing them so that a crash leaves the old one or the new one.

A draft's name says which process writes it, so the next command that writes into the same folder
can tell an abandoned draft from one that is still growing.
"""

import base64
import errno
import functools
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rocforge.errors import InputError

LARGEST_RECORD = 64 * 2**20

_NAME = re.compile(r"\.rocforge-(?P<machine>\w{8})-(?P<process>[0-9]{1,9})-\w{8}\.partial")
# Nothing shows whether a process on another machine is alive, so its drafts go by age.
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yield a free name in `folder`, for a file or a folder. What still has it at the end goes."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(folder)
    draft = folder / f".rocforge-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.partial"
    try:
        yield draft
    finally:
        _remove(draft)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty, private folder. Unlike tempfile's, it does not outlast a kill for long."""
    with draft_in(parent) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned_drafts(folder: Path) -> None:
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


def read_limited(path: Path, limit: int = LARGEST_RECORD) -> bytes:
    """Return a file that is to be parsed, or raise ValueError if it is too large for that."""
    if path.stat().st_size > limit:
        raise ValueError(f"it is past the limit of {limit / 2**20:g} MiB")
    with path.open("rb") as stream:
        return stream.read(limit)  # a device has no size


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file that rocforge wrote. Any damage raises ValueError."""
    try:
        record = json.loads(read_limited(path))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """The same document always gives the same bytes."""
    path.write_text(json.dumps(document, indent=2, sort_keys=True) + "\n")


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def record_hash(path: Path) -> str:
    """A file's hash as the RECORD of a Python package gives it."""
    digest = base64.urlsafe_b64encode(bytes.fromhex(sha256_of(path)))
    return f"sha256={digest.decode().rstrip('=')}"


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
