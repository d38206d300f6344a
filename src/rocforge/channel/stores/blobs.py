"""Plain files under one root: all that a folder, a bucket and a web server have in common."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocforge.errors import PublishError
from rocforge.files import replacing

BLOCK = 1 << 20


@dataclass(frozen=True)
class Blob:
    content: bytes
    revision: str


class Blobs(Protocol):
    """Keys are relative and separated by slashes. Each write appears whole or not at all."""

    address: str

    def read(self, key: str) -> Blob | None: ...

    def save(self, key: str, destination: Path, sha256: str | None) -> None: ...

    def children(self, folder: str) -> set[str]:
        """The names of the files and folders directly inside `folder`."""

    def sha256(self, key: str) -> str | None:
        """The hash of a file that `create` stored, or None if it does not exist."""

    def write(self, key: str, content: bytes, replaces: str | None) -> bool:
        """Write only if `key` is at that revision or, given None, does not exist."""

    def create(self, key: str, source: Path, sha256: str) -> str:
        """Store a large file unless `key` exists. Returns the sha256 of what is now there."""

    def delete(self, key: str) -> None: ...


def blocks_of(path: Path, sha256: str | None, size: int = BLOCK) -> Iterator[bytes]:
    """A file's bytes, followed by an error if they turn out not to be the expected ones."""
    with path.open("rb") as stream:
        yield from verified(iter(lambda: stream.read(size), b""), sha256, str(path))


def verified(blocks: Iterable[bytes], sha256: str | None, origin: str) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        yield block
    if sha256 and digest.hexdigest() != sha256:
        raise PublishError(
            f"{origin} does not have the sha256 {sha256} that was recorded for it.",
            "It was changed or damaged; put the original back.",
        )


def save_blocks(blocks: Iterable[bytes], destination: Path) -> None:
    with replacing(destination) as partial, partial.open("wb") as stream:
        stream.writelines(blocks)


def missing(origin: str) -> PublishError:
    return PublishError(
        f"{origin} is in the index but not in the channel.", "Publish that file again."
    )


def damaged(origin: str) -> PublishError:
    return PublishError(
        f"{origin} no longer has the bytes that were published.",
        "Delete that file, and run the same command again to put the original back.",
    )


def name_taken(name: str, address: str) -> PublishError:
    return PublishError(
        f"{address} already has {name} with other bytes, and a published file never changes.",
        "If another publisher has just added it, run the same command again. Otherwise build it "
        "with a higher --build-number.",
    )
