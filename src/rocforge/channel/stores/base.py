"""What every store does."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import STABLE, Index, Section
from rocforge.channel.records import Record
from rocforge.errors import InputError


class Store(Protocol):
    yank_limits: str
    """What this store cannot do for a yanked file, in a sentence for the user; or nothing."""

    def address(self, section: Section) -> str:
        """What follows `conda install -c`. It holds no credentials."""

    def per_release(self) -> bool | None:
        """Whether each ROCm release has its own sections; None while that is still open."""

    def sections(self) -> list[Section]: ...

    def read(self, section: Section) -> Index:
        """Read one index and no package. A section that does not exist is empty."""

    def download(self, index: Index, name: str, folder: Path) -> Path:
        """Put a package, checked against the index, and its report (if any) into `folder`."""

    def prepare(self, per_release: bool) -> None:
        """Settle the channel's layout before the first write, or refuse to be written."""

    def has_files_of(self, index: Index, name: str) -> bool:
        """Whether a listed package and its report are both there. Other bytes are an error."""

    def upload(self, section: Section, package: Path, record: Record) -> None:
        """Store a package and its report, unseen by conda. Other bytes are never replaced."""

    def commit(self, before: Index, after: Index) -> bool:
        """Switch to `after`; or return False if the index is no longer `before`."""

    def finish(self, section: Section) -> None:
        """Do whatever follows from a commit. This also completes one that was interrupted."""

    def update_page(self, render: Callable[[Sequence[Index]], str]) -> None: ...


def require_sections(store: Store) -> list[Section]:
    """List the sections of a channel that must exist already."""
    if not (sections := store.sections()):
        raise InputError(
            f"There is no conda channel at {store.address(Section())}.", "Check the address."
        )
    return sections


def read_all(store: Store) -> list[Index]:
    return [store.read(section) for section in store.sections()]


def section_for(store: Store, rocm: RocmVersion, label: str = STABLE) -> Section:
    """Where this store keeps a release's packages."""
    return Section(label, rocm if store.per_release() else None)


def read_index(store: Store, rocm: RocmVersion, label: str = STABLE) -> Index:
    """The index that would list a release's packages; `.records` is keyed by file name."""
    return store.read(section_for(store, rocm, label))
