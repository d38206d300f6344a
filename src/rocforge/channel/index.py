"""What one section of a channel offers, and how it came to. See docs/publishing.md."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from rocforge.catalog.version import RocmVersion
from rocforge.channel.records import SUBDIR, Record
from rocforge.channel.repodata import dump_repodata, records_in
from rocforge.errors import InputError, PublishError

FORMAT = 1
STABLE = "stable"
NIGHTLY = "nightly"
CHANGES_KEPT = 10

_RELEASE_NAME = re.compile(r"rocm(\d{1,3})\.(\d{1,3})", re.ASCII)


@dataclass(frozen=True)
class Section:
    """One label, of one release or of all: a complete conda channel by itself."""

    label: str = STABLE
    rocm: RocmVersion | None = None

    @classmethod
    def of_release(cls, label: str, name: str) -> Self | None:
        """The section that a subfolder called `name` holds, if it is named for a release."""
        match = _RELEASE_NAME.fullmatch(name)
        return cls(label, RocmVersion(int(match[1]), int(match[2]))) if match else None

    @property
    def parts(self) -> tuple[str, ...]:
        label = () if self.label == STABLE else (self.label,)
        return (*label, f"rocm{self.rocm.release}") if self.rocm else label

    def __str__(self) -> str:
        return f"{self.label}/rocm{self.rocm.release}" if self.rocm else self.label


@dataclass(frozen=True)
class Change:
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Index:
    section: Section
    records: Mapping[str, Record] = field(default_factory=dict)
    """The packages on offer, by file name."""
    history: tuple[Change, ...] = ()
    """The changes that can be undone, oldest first."""
    expired: Mapping[str, Record] = field(default_factory=dict)
    """No longer on offer, but stored until the next expiry."""
    deleted: Mapping[str, str] = field(default_factory=dict)
    """The sha256 of each file that is gone, so that its name is never used for other bytes."""
    revision: str | None = field(default=None, compare=False)
    """The store's token for the copy that was read; None if there was none."""

    def sha256_of(self, name: str) -> str | None:
        """The hash under which this name is, or once was, published."""
        record = self.records.get(name) or self.expired.get(name)
        return record.get("sha256", "") if record else self.deleted.get(name)

    def adding(self, records: Mapping[str, Record]) -> Self:
        history = _recent(*self.history, Change(added=tuple(sorted(records))))
        return replace(self, records={**self.records, **records}, history=history)

    def expiring(self, names: Collection[str]) -> Self:
        """Withdraw `names`, and give up for good the files that were withdrawn before."""
        gone = {name: record.get("sha256", "") for name, record in self.expired.items()}
        history = [
            Change(*(tuple(n for n in side if n not in gone) for side in (c.added, c.removed)))
            for c in self.history
        ]
        return replace(
            self,
            records=_without(self.records, names),
            history=_recent(*history, Change(removed=tuple(sorted(names)))),
            expired={name: self.records[name] for name in names},
            deleted={**self.deleted, **gone},
        )

    def undone(self) -> Self:
        """The index as it was before its last change."""
        if not self.history:
            return self
        last = self.history[-1]
        revived = {name: self.expired[name] for name in last.removed}
        return replace(
            self,
            records=_without(self.records, last.added) | revived,
            history=self.history[:-1],
            expired=_without(self.expired, revived),
        )

    def to_repodata(self) -> bytes:
        # Our own state rides in conda's file, so that one write changes everything.
        state = {
            "format": FORMAT,
            "history": [asdict(change) for change in self.history],
            "expired": self.expired,
            "deleted": self.deleted,
        }
        return dump_repodata(SUBDIR, self.records, rocforge=state)

    @classmethod
    def from_repodata(cls, section: Section, content: bytes, revision: str, origin: str) -> Self:
        try:
            document = json.loads(content)
            records = records_in(document)
            if not (state := document.get("rocforge")):
                return cls(section, records, revision=revision)
            check_format(state, origin)
            history = (Change(tuple(c["added"]), tuple(c["removed"])) for c in state["history"])
            expired = records_in({"packages": state["expired"]})
            return cls(section, records, tuple(history), expired, dict(state["deleted"]), revision)
        except (ValueError, KeyError, TypeError) as error:
            raise PublishError(
                f"{origin} is not a readable index ({error}).",
                "Put back a good copy, or delete it and publish the packages beside it again.",
            ) from error


def parse_label(text: str) -> str:
    label = text.strip().lower()
    if label not in (STABLE, NIGHTLY, "main"):
        raise InputError(f"{text[:40]!r} is not a label.", "Use stable or nightly.")
    return NIGHTLY if label == NIGHTLY else STABLE


def check_format(document: Mapping[str, Any], origin: str) -> None:
    if document["format"] > FORMAT:
        raise PublishError(f"{origin} is from a newer rocforge.", "Upgrade rocforge.")


def _recent(*changes: Change) -> tuple[Change, ...]:
    return tuple(change for change in changes if change != Change())[-CHANGES_KEPT:]


def _without(records: Mapping[str, Record], names: Collection[str]) -> dict[str, Record]:
    unwanted = set(names)
    return {name: record for name, record in records.items() if name not in unwanted}
