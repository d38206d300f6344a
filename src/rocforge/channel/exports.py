"""Wheels and libtorch archives in a channel: a folder for each release, with a PEP 503 index."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape, unescape
from pathlib import Path
from urllib.parse import quote

from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import (
    SUMMARY,
    Allowed,
    find_packages,
    refusal,
    report_problem,
    summary_of,
)
from rocforge.channel.credentials import refuse_leaks
from rocforge.channel.index import NIGHTLY, STABLE, Section
from rocforge.channel.log import ChangeLog, Event
from rocforge.channel.series import NIGHTLY_VERSION
from rocforge.channel.stores import Store
from rocforge.channel.stores.base import (
    PAGE,
    Blobs,
    damaged,
    keep_current,
    keep_page_current,
    name_taken,
    stored_report,
)
from rocforge.channel.stores.indexed import IndexedStore
from rocforge.channel.transaction import Transaction
from rocforge.errors import InputError, PublishError
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report, read_report, report_path

EXPORT_NAME = re.compile(r"torch-[\w.+-]{1,200}\.whl|libtorch-[\w.+-]{1,200}\.zip", re.ASCII)
EXTENSIONS = (".whl", ".zip")
PROJECT = "torch"
YANKED = ".yanked.json"
"""The suffix of the file that lies beside a yanked export and holds the reason."""

_YANK_FORMAT = 1
_RELEASE = re.compile(r"\+rocm(\d+\.\d+)")
_LINK = re.compile(r'#sha256=(\w{64})" data-gpus="([^"]*)"[^>]*>([^<]+)</a>')


@dataclass(frozen=True)
class _Entry:
    """A file as PEP 503 and PEP 592 list it."""

    name: str
    sha256: str
    gpus: tuple[str, ...]
    yanked: str = ""

    def link(self, folder: str = "") -> str:
        yanked = f' data-yanked="{escape(self.yanked)}"' if self.yanked else ""
        return (
            f'<a href="{folder}{quote(self.name)}#sha256={self.sha256}"'
            f' data-gpus="{escape(" ".join(self.gpus))}"{yanked}>{escape(self.name)}</a>'
            + (f" (yanked: {escape(self.yanked)})" if self.yanked else "")
        )


def update_indexes(blobs: Blobs, folder: str, progress: Progress) -> None:
    """List a folder's files. For wheels, also make an index for each GPU that they serve."""

    def write(key: str, links: list[str]) -> None:
        keep_page_current(blobs, f"{key}/{PAGE}", lambda _: _page(links), progress)

    def listed() -> list[_Entry]:
        page = blobs.read(f"{folder}/{PAGE}")
        return _stored(blobs, folder, page.content.decode(errors="replace") if page else "")

    def for_all(old: str) -> str:
        return _page(entry.link() for entry in _stored(blobs, folder, old))

    def for_gpu(gpu: str, _: str) -> str:
        return _page(entry.link(f"../../{PROJECT}/") for entry in listed() if gpu in entry.gpus)

    keep_page_current(blobs, f"{folder}/{PAGE}", for_all, progress)
    release, _, project = folder.rpartition("/")
    if project != PROJECT:
        return
    projects = [f'<a href="{PROJECT}/">{PROJECT}</a>']
    write(release, projects)
    for gpu in sorted({gpu for entry in listed() for gpu in entry.gpus}):
        page = f"{release}/{gpu}/{PROJECT}/{PAGE}"
        keep_page_current(blobs, page, partial(for_gpu, gpu), progress)
        write(f"{release}/{gpu}", projects)


def yank_reason(blobs: Blobs, key: str) -> str:
    """Why an export was yanked; empty if it was not."""
    if not (blob := blobs.read(key + YANKED)):
        return ""
    try:
        return str(json.loads(blob.content)["reason"])
    except (ValueError, KeyError, TypeError) as error:
        raise PublishError(
            f"{blobs.address}/{key}{YANKED} cannot be read.", "Delete it, and yank the file again."
        ) from error


def _stored(blobs: Blobs, folder: str, old_page: str) -> list[_Entry]:
    """List the files that have a report. The old page saves reading every report again."""
    known = {
        name: _Entry(name, sha256, tuple(unescape(gpus).split()))
        for sha256, gpus, name in _LINK.findall(old_page)
    }
    files, entries = blobs.children(folder), []
    for name in sorted(n for n in files if EXPORT_NAME.fullmatch(n) and n + SUFFIX in files):
        key = f"{folder}/{name}"
        if name not in known and (report := stored_report(blobs, key)):
            gpus = dict.fromkeys(GpuTarget.parse(target).processor for target in report.targets)
            known[name] = _Entry(name, report.sha256, tuple(gpus))
        if name in known:
            reason = yank_reason(blobs, key) if name + YANKED in files else ""
            entries.append(replace(known[name], yanked=reason))
    return entries


def _page(links: Iterable[str]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="generator" content="rocforge">\n<title>PyTorch for ROCm</title>\n'
        + "".join(f"{link}<br>\n" for link in links)
        + "</html>\n"
    )


@dataclass(frozen=True)
class Upload:
    path: Path
    sha256: str
    folder: str
    is_new: bool

    @property
    def key(self) -> str:
        return f"{self.folder}/{self.path.name}"


def split(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Split `paths` into those for conda, and the exports that they name or hold."""
    rest, exports = [], []
    for path in paths:
        if path.is_dir():
            inside = sorted([*path.iterdir(), *path.glob("exports/*")])
            found = [file for file in inside if EXPORT_NAME.fullmatch(file.name)]
            # The folder may be another channel's.
            exports += [file for file in found if not file.with_name(file.name + YANKED).exists()]
            rest += [] if found and not _has_packages(path) else [path]
        elif path.suffix in EXTENSIONS and path.exists():
            exports.append(path)
        elif not path.name.removesuffix(SUFFIX).endswith(EXTENSIONS) or not path.exists():
            rest.append(path)
    return rest, list(dict.fromkeys(file.absolute() for file in exports))


def admit(store: Store, files: Sequence[Path], label: str | None, allowed: Allowed) -> list[Upload]:
    """Decide where each file belongs, and write nothing. If one is refused, all are."""
    uploads: dict[str, Upload] = {}
    problems = []
    for path in files:
        blobs, sha256, report = _blobs_of(store), sha256_of(path), read_report(path)
        if problem := _problem(path, sha256, report, label, allowed):
            problems.append(f"{path.name} {problem}.")
            continue
        rocm = RocmVersion.parse(str(report and report.rocm))
        folder = _folder(path.name, rocm, label or STABLE)
        key = f"{folder}/{path.name}"
        published, stored = stored_report(blobs, key), blobs.sha256(key)
        if published and stored not in (None, published.sha256):
            raise damaged(f"{blobs.address}/{key}")
        is_new = not (published and stored)
        upload = uploads.setdefault(path.name, Upload(path, sha256, folder, is_new))
        if {published.sha256 if published else sha256, stored or sha256, upload.sha256} != {sha256}:
            raise name_taken(path.name, f"{blobs.address}/{folder}")
        is_yanked_here = any(yank_reason(blobs, key) for key in _keys_of(blobs, path.name))
        if not published and (is_yanked_here or path.with_name(path.name + YANKED).exists()):
            problems.append(f"{path.name} was yanked.")
        if upload.is_new:
            refuse_leaks(path)
    if problems:
        raise refusal(problems, "Mend that, or name only the others.")
    return list(uploads.values())


def publish(transaction: Transaction, uploads: Sequence[Upload]) -> None:
    """Write each file, then its report, and then the indexes, which list what has a report."""
    if not uploads:
        return
    blobs = _blobs_of(transaction.store)
    for upload in filter(lambda upload: upload.is_new, uploads):
        with transaction.progress.step(f"Uploading {upload.path.name} to {upload.folder}"):
            if blobs.create(upload.key, upload.path, upload.sha256) != upload.sha256:
                raise name_taken(upload.path.name, f"{blobs.address}/{upload.folder}")
            with transaction.changing(f"{upload.folder} gained {upload.path.name}"):
                blobs.write(upload.key + SUFFIX, report_path(upload.path).read_bytes(), None)
    # The rest runs even with nothing new, because the last run may have stopped before it.
    logged = {name for event in transaction.log.events for name in event.added}
    if keys := sorted({upload.key for upload in uploads} - logged):
        transaction.record(Event("publish", transaction.now(), added=tuple(keys)))
    follow_log(transaction, [upload.path.name for upload in uploads])


def find(store: Store, names: Sequence[str]) -> list[str]:
    """Return the keys under which these exports are published, with either label."""
    keys = {name: _keys_of(_blobs_of(store), name) for name in names}
    if unknown := [name for name in names if not keys[name]]:
        raise InputError(
            f"The channel has no file {unknown[0][:200]!r}.", "Give the whole name of each file."
        )
    return [key for found in keys.values() for key in found]


def published(blobs: Blobs, log: ChangeLog) -> list[str]:
    """The keys of all exports. Those older than the log are found only by listing folders."""
    keys = {key for event in log.events for key in event.added if key.endswith(EXTENSIONS)}
    folders = ["whl", "libtorch", f"{NIGHTLY}/whl", f"{NIGHTLY}/libtorch"] if blobs.can_list else []
    for top in folders:
        for release in blobs.children(top):
            folder = f"{top}/{release}/{PROJECT}" if top.endswith("whl") else f"{top}/{release}"
            names = blobs.children(folder)
            reported = (name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX))
            keys.update(f"{folder}/{name}" for name in reported if EXPORT_NAME.fullmatch(name))
    return sorted(keys)


def is_yanked(store: Store, key: str) -> bool:
    return bool(yank_reason(_blobs_of(store), key))


def follow_log(transaction: Transaction, names: Sequence[str]) -> None:
    """Mark exports as yanked, or lift that mark, as the log says. Then update their indexes."""
    if not names:
        return
    blobs, followed = _blobs_of(transaction.store), None
    keys = find(transaction.store, names)
    while followed != transaction.log:
        followed = transaction.log
        for key in keys:
            name = key.rpartition("/")[2]
            if name in followed.yanks:
                _mark_as_yanked(blobs, key, followed.yanks[name])
            elif name in followed.unyanked:
                blobs.delete(key + YANKED)
        transaction.refresh_log()
    for folder in dict.fromkeys(key.rpartition("/")[0] for key in keys):
        update_indexes(blobs, folder, transaction.progress)


def _mark_as_yanked(blobs: Blobs, key: str, reason: str) -> None:
    mark = json.dumps({"format": _YANK_FORMAT, "reason": reason}).encode() + b"\n"
    keep_current(blobs, key + YANKED, lambda _: mark)


def _has_packages(folder: Path) -> bool:
    try:
        return bool(find_packages([folder]))
    except InputError:
        return False


def _blobs_of(store: Store) -> Blobs:
    if not isinstance(store, IndexedStore):
        raise InputError(
            "Wheels and libtorch archives can be published only to a folder or to S3.",
            "Name the conda packages alone, as output/linux-64 does.",
        )
    return store.blobs


def _problem(
    path: Path, sha256: str, report: Report | None, label: str | None, allowed: Allowed
) -> str | None:
    if not EXPORT_NAME.fullmatch(path.name) or (report and report.file != path.name):
        return "is not named as `rocforge export` named it"
    if report and (objection := allowed.objection_to({SUMMARY: summary_of(report)})):
        return objection
    if not label and NIGHTLY_VERSION.search(path.name):
        return "is a nightly, which needs --label nightly"
    return report_problem(sha256, report)


def _folder(name: str, rocm: RocmVersion, label: str) -> str:
    *nightly, release = Section(label, rocm).parts
    place = ("whl", release, PROJECT) if name.endswith(".whl") else ("libtorch", release)
    return "/".join((*nightly, *place))


def _keys_of(blobs: Blobs, name: str) -> list[str]:
    """Find an export by the release in its name, as in torch-2.6.0+rocm6.4."""
    if not EXPORT_NAME.fullmatch(name) or not (release := _RELEASE.search(name)):
        return []
    rocm = RocmVersion.parse(release[1])
    keys = (f"{_folder(name, rocm, label)}/{name}" for label in (STABLE, NIGHTLY))
    return [key for key in keys if blobs.read(key + SUFFIX)]
