"""What every store does, and what a folder, a bucket and a web server have in common."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import STABLE, Index, Section, parse_label
from rocforge.channel.log import ChangeLog, Event
from rocforge.channel.records import Record
from rocforge.errors import InputError, PublishError
from rocforge.files import replacing
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report

BLOCK = 1 << 20
PAGE = "index.html"
UNTOLD_SIZE = -1
"""The size of a file whose web server does not say."""

_OUR_PAGE = b'<meta name="generator" content="rocforge">'
_ATTEMPTS = 100


class Store(Protocol):
    yank_limits: str
    """What this store cannot do for a yanked file, in a sentence for the user; or nothing."""
    location: str
    """What names the whole channel to rocforge. It holds no credentials."""
    named: Section | None
    """The section whose address the channel was opened by; None if that was the channel's own."""

    def address(self, section: Section) -> str:
        """What follows `conda install -c`. It holds no credentials."""

    def per_release(self) -> bool | None:
        """Whether each ROCm release has its own sections; None while that is still open."""

    def sections(self) -> list[Section]: ...

    def read(self, section: Section) -> Index:
        """Read one index and no package. A section that does not exist is empty."""

    def read_log(self) -> ChangeLog:
        """The log as it is stored. The function `read_log` completes it from the indexes."""

    def append_to_log(self, events: Sequence[Event]) -> None:
        """Add those of the events that the log does not have."""

    def clock(self) -> float:
        """The time, which is the store's own where a publisher's clock could differ from it."""

    def download(self, index: Index, name: str, folder: Path) -> Path:
        """Put a package, checked against the index, and its report (if any) into `folder`."""

    def read_report(self, index: Index, name: str) -> Report | None:
        """A package's stored report; None if there is none that `upload` could add verdicts to."""

    def prepare(self, per_release: bool) -> None:
        """Settle the channel's layout before the first write, or refuse to be written."""

    def has_package(self, index: Index, name: str) -> bool:
        """Whether a listed package is there, at its listed size. Nothing is read or hashed."""

    def has_files_of(self, index: Index, name: str) -> bool:
        """Whether a listed package and its report are both there. Other bytes are an error."""

    def upload(self, section: Section, package: Path, record: Record) -> None:
        """Store a package and its report, unseen by conda.

        Other bytes are never replaced. A report that is there only gains newer verdicts.
        """

    def commit(self, before: Index, after: Index) -> bool:
        """Switch to `after`; or return False if the index is no longer `before`."""

    def finish(self, section: Section) -> None:
        """Do whatever follows from a commit. This also completes one that was interrupted."""

    def update_page(self, render: Callable[[Sequence[Index]], str]) -> None: ...


def require_sections(store: Store, advice: str = "Check the address.") -> list[Section]:
    """List the sections of a channel that must exist already."""
    if not (sections := store.sections()):
        raise InputError(f"There is no conda channel at {store.address(Section())}.", advice)
    return sections


def read_all(store: Store) -> list[Index]:
    return [store.read(section) for section in store.sections()]


def read_log(store: Store, indexes: Sequence[Index] | None = None) -> ChangeLog:
    """The whole log, with what only the indexes know: a killed or an older publisher's work."""
    # Read in this order, the log has every yank that an index took from it.
    indexes = read_all(store) if indexes is None else indexes
    log = store.read_log()
    return log.including(event for index in indexes for event in index.unlogged(log))


def label_for(store: Store | None, asked: str | None) -> str | None:
    """The label that a command means: that of --label, or the one in the channel's address."""
    label = parse_label(asked) if asked else None
    if not store or not store.named:
        return label
    if label and label != store.named.label:
        raise InputError(
            f"{store.address(store.named)} is {store.named.label}, but --label says {label}.",
            f"Leave out --label, or name the whole channel: {store.address(Section())}",
        )
    return store.named.label


def section_for(store: Store, rocm: RocmVersion, label: str = STABLE) -> Section:
    """Where this store keeps a release's packages."""
    return Section(label, rocm if store.per_release() else None)


def read_index(store: Store, rocm: RocmVersion, label: str = STABLE) -> Index:
    """The index that would list a release's packages; `.records` is keyed by file name."""
    return store.read(section_for(store, rocm, label))


@dataclass(frozen=True)
class Blob:
    content: bytes
    revision: str


class Blobs(Protocol):
    """Plain files under one root: all that a folder, a bucket and a web server have in common.

    Keys are relative and separated by slashes. Each write appears whole or not at all.
    """

    address: str
    can_list: bool
    """Whether `children` can be asked."""

    def read(self, key: str) -> Blob | None: ...

    def save(self, key: str, destination: Path, sha256: str | None) -> None: ...

    def children(self, folder: str) -> set[str]:
        """The names of the files and folders directly inside `folder`."""

    def size(self, key: str) -> int | None:
        """None if there is no such file. It may be `UNTOLD_SIZE`."""

    def hash_contents(self, key: str) -> str | None:
        """Read a whole file for its sha256, whatever the store has recorded of it."""

    def sha256(self, key: str) -> str | None:
        """The hash of a file that `create` stored, or None if it does not exist."""

    def write(self, key: str, content: bytes, replaces: str | None) -> bool:
        """Write only if `key` is at that revision or, given None, does not exist."""

    def create(self, key: str, source: Path, sha256: str) -> str:
        """Store a large file unless `key` exists. Returns the sha256 of what is now there."""

    def delete(self, key: str) -> None: ...


def stored_report(blobs: Blobs, key: str) -> Report | None:
    blob = blobs.read(key + SUFFIX)
    return Report.from_json(blob.content, f"{blobs.address}/{key}{SUFFIX}") if blob else None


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


def keep_current(blobs: Blobs, key: str, make: Callable[[bytes | None], bytes]) -> None:
    """Write a file until it matches what `make` reads after it, given the file as it stands.

    Of several publishers, the last to finish therefore leaves a file that is up to date.
    """
    for _ in range(_ATTEMPTS):
        old = blobs.read(key)
        content = make(old.content if old else None)
        if old and old.content == content:
            return
        blobs.write(key, content, old.revision if old else None)
    raise PublishError(
        f"{blobs.address}/{key} keeps changing under other publishers.", "Run it again."
    )


def keep_page_current(
    blobs: Blobs, key: str, render: Callable[[str], str], progress: Progress
) -> None:
    """Do the same for a web page, unless someone else wrote the page that is there."""

    def make(old: bytes | None) -> bytes:
        if old is not None and _OUR_PAGE not in old:
            progress.note(f"    {key} is not ours and stays; delete it to get ours")
            return old
        return render((old or b"").decode(errors="replace")).encode()

    keep_current(blobs, key, make)
