"""Packages that a channel already has, and that therefore need not be built."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import STABLE, Index
from rocforge.channel.records import Record
from rocforge.channel.stores import Store, read_index
from rocforge.verify.report import report_path


@dataclass(frozen=True)
class Published:
    store: Store
    indexes: tuple[Index, ...]

    @classmethod
    def read(cls, store: Store, rocm: RocmVersion, label: str) -> Self:
        """A nightly may rest on stable packages."""
        labels = dict.fromkeys([label, STABLE])
        return cls(store, tuple(read_index(store, rocm, label) for label in labels))

    @property
    def records(self) -> dict[str, Record]:
        return {name: record for index in self.indexes for name, record in index.records.items()}

    def download(self, file_name: str, folder: Path) -> Path | None:
        for index in self.indexes:
            if file_name in index.records:
                package = self.store.download(index, file_name, folder)
                report_path(package).unlink(missing_ok=True)  # it is about to be proven here
                return package
        return None
