"""The pages that list a folder of wheels or libtorch archives, as PEP 503 and PEP 592 describe."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from html import escape, unescape
from urllib.parse import quote

from rocforge.catalog.targets import GpuTarget
from rocforge.channel.stores.blobs import Blobs
from rocforge.channel.stores.derived import PAGE, keep_page_current
from rocforge.errors import PublishError
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report

EXPORT_NAME = re.compile(r"torch-[\w.+-]{1,200}\.whl|libtorch-[\w.+-]{1,200}\.zip", re.ASCII)
PROJECT = "torch"
YANKED = ".yanked.json"
"""The suffix of the file that lies beside a yanked export and holds the reason."""

_LINK = re.compile(r'#sha256=(\w{64})" data-gpus="([^"]*)"[^>]*>([^<]+)</a>')


@dataclass(frozen=True)
class _Entry:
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


def stored_report(blobs: Blobs, key: str) -> Report | None:
    blob = blobs.read(key + SUFFIX)
    return Report.from_json(blob.content, f"{blobs.address}/{key}{SUFFIX}") if blob else None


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
