"""A channel made of plain files, whose index and page we write ourselves."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rocforge.channel.index import FORMAT, NIGHTLY, STABLE, Index, Section, check_format
from rocforge.channel.records import NOARCH, SUBDIR, Record
from rocforge.channel.repodata import REPODATA, VARIANTS, dump_repodata
from rocforge.channel.stores.blobs import Blobs, name_taken
from rocforge.errors import PublishError
from rocforge.files import write_atomically
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, report_path

LAYOUT = "rocforge.json"
PAGE = "index.html"

_OUR_PAGE = b'<meta name="generator" content="rocforge">'
_PAGE_ATTEMPTS = 20
_NO_SUCH_REVISION = '"' + "0" * 32 + '"'


class IndexedStore:
    def __init__(self, blobs: Blobs, progress: Progress) -> None:
        self.blobs = blobs
        self._progress = progress

    def address(self, section: Section) -> str:
        return "/".join((self.blobs.address, *section.parts))

    def per_release(self) -> bool | None:
        origin = f"{self.blobs.address}/{LAYOUT}"
        if not (blob := self.blobs.read(LAYOUT)):
            return False if self.blobs.read(_key(Section(), NOARCH, REPODATA)) else None
        try:
            layout = json.loads(blob.content)
            check_format(layout, origin)
            return bool(layout["per_release"])
        except (ValueError, KeyError, TypeError) as error:
            raise PublishError(
                f"{origin} is not a channel's layout file.", "Check the channel's address."
            ) from error

    def sections(self) -> list[Section]:
        found = []
        for label in (STABLE, NIGHTLY):
            for name in sorted(self.blobs.children(_key(Section(label)))):
                section = Section(label) if name == SUBDIR else Section.of_release(label, name)
                found += [section] if section else []
        return found

    def read(self, section: Section) -> Index:
        key = _key(section, SUBDIR, REPODATA)
        if not (blob := self.blobs.read(key)):
            return Index(section)
        origin = f"{self.blobs.address}/{key}"
        return Index.from_repodata(section, blob.content, blob.revision, origin)

    def download(self, index: Index, name: str, folder: Path) -> Path:
        key, package = _key(index.section, SUBDIR, name), folder / name
        self.blobs.save(key, package, index.records[name].get("sha256"))
        if report := self.blobs.read(key + SUFFIX):
            write_atomically(report_path(package), report.content)
        return package

    def prepare(self, per_release: bool) -> None:
        layout = json.dumps({"format": FORMAT, "per_release": per_release}).encode() + b"\n"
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

    def upload(self, section: Section, package: Path, record: Record) -> None:
        key = _key(section, SUBDIR, package.name)
        if self.blobs.create(key, package, record["sha256"]) != record["sha256"]:
            raise name_taken(package.name, self.address(section))
        # A report that is already there is about the same bytes, and stays.
        self.blobs.write(key + SUFFIX, report_path(package).read_bytes(), None)

    def commit(self, before: Index, after: Index) -> bool:
        section = before.section
        # conda insists on this file. It stays empty, so the commit is a single write.
        if not self.blobs.read(noarch := _key(section, NOARCH, REPODATA)):
            self.blobs.write(noarch, dump_repodata(NOARCH, {}), None)
        stored = self.blobs.children(_key(section, SUBDIR))
        for name in stored.intersection(VARIANTS):
            self.blobs.delete(_key(section, SUBDIR, name))
        key, content = _key(section, SUBDIR, REPODATA), after.to_repodata()
        # When only the answer to a write is lost, the retry is refused because of our own work.
        if not self.blobs.write(key, content, before.revision) and self.read(section) != after:
            return False
        for name in stored:
            if name.removesuffix(SUFFIX) in after.deleted:
                self.blobs.delete(_key(section, SUBDIR, name))
        return True

    def update_page(self, render: Callable[[Sequence[Index]], str]) -> None:
        def of_indexes(_: str) -> str:
            return render([self.read(section) for section in self.sections()])

        keep_current(self.blobs, PAGE, of_indexes, self._progress)


def keep_current(blobs: Blobs, key: str, render: Callable[[str], str], progress: Progress) -> None:
    """Write a page until it matches what was read after it, so that the last word is true.

    `render` is given the page as it stands.
    """
    for _ in range(_PAGE_ATTEMPTS):
        old = blobs.read(key)
        if old and _OUR_PAGE not in old.content:
            progress.note(f"    {key} is not ours and stays; delete it to get ours")
            return
        page = render(old.content.decode(errors="replace") if old else "").encode()
        if old and old.content == page:
            return
        blobs.write(key, page, old.revision if old else None)


def _key(section: Section, *names: str) -> str:
    return "/".join((*section.parts, *names))
