"""A channel made of plain files, whose index and page we write ourselves."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rocforge.catalog.loading import builtin_catalog
from rocforge.channel.index import LAYOUT, NIGHTLY, STABLE, Index, Section, check_format
from rocforge.channel.log import ADOPT, LOG, ChangeLog, Event
from rocforge.channel.records import (
    NOARCH,
    REPODATA,
    SHARDS,
    SHARDS_INDEX,
    SUBDIR,
    VARIANTS,
    Record,
    dump_repodata,
    files_in_shards,
    is_package_name,
    parse_json,
    split_into_shards,
)
from rocforge.channel.stores.base import (
    PAGE,
    UNTOLD_SIZE,
    Blobs,
    damaged,
    keep_current,
    keep_page_current,
    missing,
    name_taken,
    read_all,
    stored_report,
)
from rocforge.channel.stores.disk import Disk
from rocforge.errors import PublishError
from rocforge.files import write_atomically
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report, report_path

_LAYOUT_FORMAT = 1
_NO_SUCH_REVISION = '"' + "0" * 32 + '"'


class IndexedStore:
    yank_limits = ""

    def __init__(self, blobs: Blobs, progress: Progress, named: Section | None = None) -> None:
        self.blobs = blobs
        self.location = blobs.address
        self.named = named
        self._progress = progress

    def address(self, section: Section) -> str:
        return "/".join((self.blobs.address, *section.parts))

    def per_release(self) -> bool | None:
        if layout := self._layout():
            return bool(layout["per_release"])
        return False if self.blobs.read(Section().key(NOARCH, REPODATA)) else None

    def mirrored_specs(self) -> list[list[str]] | None:
        """The specs of each `rocforge mirror` into this channel; None if it is no mirror."""
        return (self._layout() or {}).get("mirror")

    def sections(self) -> list[Section]:
        if not self.blobs.can_list:
            return [s for s in self._possible_sections() if self._has_index(s)]
        found = []
        for label in (STABLE, NIGHTLY):
            for name in sorted(self.blobs.children(Section(label).key())):
                section = Section(label) if name == SUBDIR else Section.of_release(label, name)
                found += [section] if section else []
        return found

    def read(self, section: Section) -> Index:
        return self._read(section, SUBDIR)

    def read_noarch(self, section: Section) -> Index:
        """Only a mirror has packages here."""
        return self._read(section, NOARCH)

    def write_noarch(self, section: Section, records: Mapping[str, Record]) -> None:
        content = dump_repodata(NOARCH, records)
        keep_current(self.blobs, section.key(NOARCH, REPODATA), lambda _: content)

    def read_log(self) -> ChangeLog:
        if blob := self.blobs.read(LOG):
            return self._parse_log(blob.content)
        return ChangeLog(
            tuple(event for section in self.sections() for event in self._salvage(section))
        )

    def append_to_log(self, events: Sequence[Event]) -> None:
        if events:
            keep_current(
                self.blobs, LOG, lambda old: self._parse_log(old).including(events).to_bytes()
            )

    def clock(self) -> float:
        # S3 refuses a request whose time is more than 15 minutes from its own.
        return self.blobs.clock() if isinstance(self.blobs, Disk) else time.time()

    def download(self, index: Index, name: str, folder: Path) -> Path:
        key, package = index.section.key(SUBDIR, name), folder / name
        self.blobs.save(key, package, index.stored[name].get("sha256"))
        if report := self.blobs.read(key + SUFFIX):
            write_atomically(report_path(package), report.content)
        return package

    def read_report(self, index: Index, name: str) -> Report | None:
        return stored_report(self.blobs, index.section.key(SUBDIR, name))

    def become_mirror(self, per_release: bool, specs: Sequence[Sequence[str]]) -> None:
        keep_current(self.blobs, LAYOUT, lambda _: _dump_layout(per_release, mirror=specs))

    def prepare(self, per_release: bool) -> None:
        if self.mirrored_specs() is not None:
            raise PublishError(
                f"{self.blobs.address} is a mirror, whose next update would undo the change.",
                "Change the channel that it copies, and run `rocforge mirror` again.",
            )
        layout = _dump_layout(per_release)
        if not self.blobs.write(LAYOUT, layout, None) and self.per_release() != per_release:
            raise PublishError(
                f"{self.blobs.address} has just been given the other layout.", "Run it again."
            )
        if self.blobs.write(LAYOUT, layout, _NO_SUCH_REVISION):
            raise PublishError(
                f"{self.blobs.address} ignores conditional writes, so publishers could lose "
                "each other's packages.",
                "Upgrade the server, or publish to a folder and copy that.",
            )

    def has_package(self, index: Index, name: str) -> bool:
        size = self.blobs.size(index.section.key(SUBDIR, name))
        return size is not None and size in (index.records[name].get("size", size), UNTOLD_SIZE)

    def has_files_of(self, index: Index, name: str) -> bool:
        key = index.section.key(SUBDIR, name)
        stored = self.blobs.sha256(key)
        if stored and stored != index.records[name].get("sha256", stored):
            raise damaged(f"{self.blobs.address}/{key}")
        return bool(stored and self.blobs.read(key + SUFFIX))

    def upload(self, section: Section, package: Path, record: Record) -> None:
        key = section.key(SUBDIR, package.name)
        if self.blobs.create(key, package, record["sha256"]) != record["sha256"]:
            raise name_taken(package.name, self.address(section))
        content = report_path(package).read_bytes()
        if self.blobs.write(key + SUFFIX, content, None):
            return
        arriving = Report.from_json(content, str(report_path(package)))

        def with_verdicts(old: bytes | None) -> bytes:
            stored = Report.from_json(old or content, f"{self.blobs.address}/{key}{SUFFIX}")
            merged = stored.merged_with(arriving)
            return (old or content) if merged == stored else merged.to_json().encode()

        if arriving.recorded:
            keep_current(self.blobs, key + SUFFIX, with_verdicts)

    def commit(self, before: Index, after: Index) -> bool:
        section = before.section
        self._require_noarch(section)
        for name in self.blobs.children(section.key(SUBDIR)).intersection(VARIANTS):
            self.blobs.delete(section.key(SUBDIR, name))
        key, content = section.key(SUBDIR, REPODATA), after.to_repodata()
        # When only the answer to a write is lost, the retry is refused because of our own work.
        return self.blobs.write(key, content, before.revision) or self.read(section) == after

    def finish(self, section: Section) -> None:
        index = self.read(section)
        if not index.is_stored:
            return
        self._require_noarch(section)
        # Files go last, so that no form of the index lists one that is gone.
        for subdir in (NOARCH, SUBDIR):
            self._update_shards(section, subdir)
        for name in sorted(self.blobs.children(section.key(SUBDIR))):
            if name.removesuffix(SUFFIX) in index.deleted:
                self.blobs.delete(section.key(SUBDIR, name))

    def update_page(self, render: Callable[[Sequence[Index]], str]) -> None:
        keep_page_current(self.blobs, PAGE, lambda _: render(read_all(self)), self._progress)

    def _layout(self) -> dict[str, Any] | None:
        origin = f"{self.blobs.address}/{LAYOUT}"
        if not (blob := self.blobs.read(LAYOUT)):
            return None
        try:
            layout = parse_json(blob.content)
            check_format(layout, _LAYOUT_FORMAT, origin)
            return {**layout, "per_release": layout["per_release"]}
        except (ValueError, KeyError, TypeError) as error:
            raise PublishError(
                f"{origin} is not a channel's layout file.", "Check the channel's address."
            ) from error

    def _possible_sections(self) -> list[Section]:
        """A web server lists no folder, so each release that is known anywhere must be tried."""
        if not self.per_release():
            return [Section(STABLE), Section(NIGHTLY)]
        names = {f"rocm{release}" for release in builtin_catalog().release_names}
        if log := self.blobs.read(LOG):
            logged = (event.section or "" for event in self._parse_log(log.content).events)
            names.update(section.rpartition("/")[2] for section in logged)
        found = (Section.of_release(label, n) for label in (STABLE, NIGHTLY) for n in sorted(names))
        return list(filter(None, found))

    def _has_index(self, section: Section) -> bool:
        return self.blobs.size(section.key(SUBDIR, REPODATA)) is not None

    def _parse_log(self, content: bytes | None) -> ChangeLog:
        return (
            ChangeLog()
            if content is None
            else ChangeLog.from_bytes(content, f"{self.blobs.address}/{LOG}")
        )

    def _salvage(self, section: Section) -> Iterator[Event]:
        """Where a channel without a log has lost an index, its shards tell what was on offer."""
        shards_index = self.blobs.read(section.key(SUBDIR, SHARDS_INDEX))
        if not shards_index or self.blobs.read(section.key(SUBDIR, REPODATA)):
            return

        def read_shard(name: str) -> bytes:
            key = section.key(SUBDIR, SHARDS, name)
            if not (blob := self.blobs.read(key)):
                raise missing(f"{self.blobs.address}/{key}")
            return blob.content

        offered = files_in_shards(shards_index.content, read_shard)
        yield Event(ADOPT, section=str(section), added=tuple(sorted(offered)), id=str(section))
        stored = filter(is_package_name, self.blobs.children(section.key(SUBDIR)))
        for name in sorted(set(stored) - offered):
            reason = "it was not on offer when its index was lost"
            yield Event(ADOPT, yanked=(name,), reason=reason, id=name)

    def _read(self, section: Section, subdir: str) -> Index:
        key = section.key(subdir, REPODATA)
        if not (blob := self.blobs.read(key)):
            return Index(section)
        origin = f"{self.blobs.address}/{key}"
        return Index.from_repodata(section, blob.content, blob.revision, origin)

    def _require_noarch(self, section: Section) -> None:
        """conda insists on this index. It stays empty, so that a commit is a single write."""
        if not self.blobs.read(key := section.key(NOARCH, REPODATA)):
            self.blobs.write(key, dump_repodata(NOARCH, {}), None)

    def _update_shards(self, section: Section, subdir: str) -> None:
        folder = section.key(subdir, SHARDS)

        def write_shards(_: bytes | None) -> bytes:
            index = self._read(section, subdir)
            # With this count a yank always rewrites the list, so a slower publisher's write fails.
            count = {"rocforge_yanks_seen": index.yanks_seen} if index.yanks_seen else {}
            shards_index, shards = split_into_shards(subdir, index.records, **count)
            for name in sorted(shards.keys() - self.blobs.children(folder)):
                self.blobs.write(f"{folder}/{name}", shards[name], None)
            return shards_index

        keep_current(self.blobs, section.key(subdir, SHARDS_INDEX), write_shards)


def _dump_layout(per_release: bool, **more: object) -> bytes:
    layout = {"format": _LAYOUT_FORMAT, "per_release": per_release, **more}
    return json.dumps(layout).encode() + b"\n"
