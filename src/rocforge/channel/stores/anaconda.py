"""Anaconda's channel hosting. It writes the index itself, so a section is a label on files."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rocforge.channel.admission import PROOF, proof_of
from rocforge.channel.dependencies import dependencies_first
from rocforge.channel.index import NIGHTLY, STABLE, Change, Index, Section
from rocforge.channel.records import SUBDIR, Record, is_package_name
from rocforge.channel.stores.anaconda_client import AnacondaClient
from rocforge.channel.stores.blobs import blocks_of, missing, name_taken
from rocforge.errors import InputError, PublishError
from rocforge.files import replacing, write_atomically
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.retries import retrying
from rocforge.verify.report import Report, report_path

# Every file is uploaded under this label, which nobody installs from.
_UPLOADED = "uploaded"
_PREVIOUS, _EXPIRED = "-previous", "-expired"


class AnacondaStore:
    def __init__(self, owner: str, settings: Settings, progress: Progress) -> None:
        if not re.fullmatch(r"\w[\w.-]*", owner, re.ASCII):
            raise InputError(
                "That is not an Anaconda account.",
                "Write anaconda://OWNER, and choose the label with --label.",
            )
        self._owner = owner
        self._progress = progress
        self._client = AnacondaClient(settings, progress)

    def address(self, section: Section) -> str:
        return f"{self._owner}/label/{_label(section)}" if section.parts else self._owner

    def per_release(self) -> bool | None:
        return any(section.rocm for section in self.sections()) or None

    def sections(self) -> list[Section]:
        found = []
        for name in sorted(self._call("list_channels", self._owner) or ()):
            label = NIGHTLY if name.startswith(NIGHTLY) else STABLE
            release = Section.of_release(label, name.removeprefix(f"{NIGHTLY}-"))
            section = Section(label) if name in ("main", NIGHTLY) else release
            found += [section] if section else []
        return found

    def read(self, section: Section) -> Index:
        live, previous, expired = (
            self._records(_label(section) + suffix) for suffix in ("", _PREVIOUS, _EXPIRED)
        )
        expired = {name: record for name, record in expired.items() if name not in live}
        change = Change(
            added=tuple(sorted(live.keys() - previous.keys())),
            removed=tuple(sorted(previous.keys() & expired.keys())),
        )
        history = (change,) if previous and change != Change() else ()
        return Index(section, live, history, expired)

    def download(self, index: Index, name: str, folder: Path) -> Path:
        record, package = index.records[name], folder / name
        place = self._place(name, record)
        if not (file := self._call("distribution", *place)):
            raise missing(name)
        with replacing(package) as partial:
            self._call("download_file", str(partial), *place)
            for _ in blocks_of(partial, record["sha256"]):
                pass
        if PROOF in record:
            write_atomically(report_path(package), file["description"])
        return package

    def prepare(self, per_release: bool) -> None:
        if not self._call("user", self._owner):
            raise PublishError(f"Anaconda has no account {self._owner}.", "Check the name.")

    def upload(self, section: Section, package: Path, record: Record) -> None:
        place, report = self._place(package.name, record), report_path(package).read_text()

        def attempt() -> Any:
            if file := self._client.call("distribution", *place):
                return file
            details = (report, _UPLOADED, record.get("timestamp", 0))
            self._client.call("upload_file", self._owner, str(package), *details)
            return self._client.call("distribution", *place)

        if not (file := retrying(attempt, self._progress, PublishError)):
            raise PublishError(f"Anaconda did not keep {package.name}.", "Run it again.")
        if file["md5"] != record["md5"] or file.get("sha256") not in (None, record["sha256"]):
            raise name_taken(package.name, self._owner)

    def commit(self, before: Index, after: Index) -> bool:
        """Labels are set file by file, so publishers cannot overwrite each other's work."""
        label = _label(before.section)
        expired = {**before.expired, **after.expired}
        self._relabel(label + _EXPIRED, before.expired, expired)
        self._relabel(label + _PREVIOUS, self._records(label + _PREVIOUS), after.undone().records)
        self._relabel(label, before.records, after.records)
        for name in after.deleted:
            place = self._place(name, before.expired[name])
            file = self._call("distribution", *place)
            if file and set(file["labels"]) <= {_UPLOADED, label + _EXPIRED}:
                self._call("remove_dist", *place)
                del expired[name]
        self._relabel(label + _EXPIRED, expired, after.expired)
        return True

    def update_page(self, render: Callable[[Sequence[Index]], str]) -> None:
        """The service shows its own."""

    def _relabel(self, label: str, old: Mapping[str, Record], new: Mapping[str, Record]) -> None:
        """In an order that leaves each labelled package installable, wherever this stops."""
        arriving = dependencies_first({n: r for n, r in new.items() if n not in old})
        leaving = dependencies_first({n: r for n, r in old.items() if n not in new})
        for name in arriving:
            self._call("add_channel", label, *self._place(name, new[name]))
        for name in reversed(leaving):
            self._call("remove_channel", label, *self._place(name, old[name]))

    def _records(self, label: str) -> dict[str, Record]:
        listing = self._call("show_channel", label, self._owner) or {"files": []}
        records = {}
        for file in listing["files"]:
            _, package, version, basename = file["full_name"].split("/", 3)
            subdir, _, name = basename.partition("/")
            if subdir == SUBDIR and is_package_name(name):
                digests = {key: file.get(key) for key in ("md5", "sha256", "size")}
                identity = {"name": package, "version": version}
                records[name] = file["attrs"] | identity | digests | _proof(file)
        return records

    def _place(self, name: str, record: Record) -> tuple[str, str, str, str]:
        return self._owner, record["name"], record["version"], f"{SUBDIR}/{name}"

    def _call(self, name: str, *arguments: Any) -> Any:
        return retrying(lambda: self._client.call(name, *arguments), self._progress, PublishError)


def _label(section: Section) -> str:
    return "-".join(section.parts) or "main"


def _proof(file: Mapping[str, Any]) -> Record:
    """A file's report is kept as its description."""
    try:
        return {PROOF: proof_of(Report.from_json(file.get("description") or "", "description"))}
    except InputError:
        return {}  # Uploaded by other means.
