"""Wheels and libtorch archives in a channel: a folder for each release, with a PEP 503 index."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import find_packages, refusal, report_problem
from rocforge.channel.credentials import refuse_leaks
from rocforge.channel.index import STABLE, Section
from rocforge.channel.series import NIGHTLY_VERSION
from rocforge.channel.stores import Store
from rocforge.channel.stores.blobs import Blobs, name_taken
from rocforge.channel.stores.indexed import PAGE, IndexedStore, keep_current
from rocforge.errors import InputError
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.verify.report import SUFFIX, Report, read_report, report_path

_EXTENSIONS = (".whl", ".zip")
_NAME = re.compile(r"torch-[\w.+-]{1,200}\.whl|libtorch-[\w.+-]{1,200}\.zip", re.ASCII)
_LINK = re.compile(r'#sha256=([0-9a-f]{64})">([^<]+)</a>')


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
    """What is left of `paths` for conda, and the exports that they name or hold."""
    rest, exports = [], []
    for path in paths:
        if path.is_dir():
            inside = sorted([*path.iterdir(), *path.glob("exports/*")])
            found = [file for file in inside if _NAME.fullmatch(file.name)]
            exports += found
            rest += [] if found and not _has_packages(path) else [path]
        elif path.suffix in _EXTENSIONS and path.exists():
            exports.append(path)
        elif not path.name.removesuffix(SUFFIX).endswith(_EXTENSIONS) or not path.exists():
            rest.append(path)
    return rest, list(dict.fromkeys(file.absolute() for file in exports))


def admit(
    store: Store, files: Sequence[Path], label: str | None, allow_quick: bool
) -> list[Upload]:
    """Where each file belongs. If one is refused, all are. Nothing is written."""
    uploads: dict[str, Upload] = {}
    problems = []
    for path in files:
        blobs, sha256, report = _blobs_of(store), sha256_of(path), read_report(path)
        if problem := _problem(path, sha256, report, label, allow_quick):
            problems.append(f"{path.name} {problem}.")
            continue
        folder = _folder(path, RocmVersion.parse(str(report and report.rocm)), label or STABLE)
        published = _sha256_at(blobs, f"{folder}/{path.name}")
        upload = uploads.setdefault(path.name, Upload(path, sha256, folder, not published))
        if {published or sha256, upload.sha256} != {sha256}:
            raise name_taken(path.name, f"{blobs.address}/{folder}")
        if upload.is_new:
            refuse_leaks(path)
    if problems:
        raise refusal(problems, "Mend that, or name only the others.")
    return list(uploads.values())


def publish(store: Store, uploads: Sequence[Upload], progress: Progress) -> None:
    """A file, then its report, then the index, which lists only what has a report."""
    for upload in filter(lambda upload: upload.is_new, uploads):
        blobs = _blobs_of(store)
        with progress.step(f"Uploading {upload.path.name} to {upload.folder}"):
            if blobs.create(upload.key, upload.path, upload.sha256) != upload.sha256:
                raise name_taken(upload.path.name, f"{blobs.address}/{upload.folder}")
            blobs.write(upload.key + SUFFIX, report_path(upload.path).read_bytes(), None)
    # Even with nothing new: the last run may have been killed before it wrote these.
    for folder in dict.fromkeys(upload.folder for upload in uploads):
        _index(_blobs_of(store), folder, progress)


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
    path: Path, sha256: str, report: Report | None, label: str | None, allow_quick: bool
) -> str | None:
    if not _NAME.fullmatch(path.name) or (report and report.file != path.name):
        return "is not named as `rocforge export` named it"
    if report and report.profile == "quick" and not allow_quick:
        return "is a quick build, which needs --allow-quick"
    if not label and NIGHTLY_VERSION.search(path.name):
        return "is a nightly, which needs --label nightly"
    return report_problem(sha256, report)


def _folder(path: Path, rocm: RocmVersion, label: str) -> str:
    *nightly, release = Section(label, rocm).parts
    return "/".join(
        [*nightly, *(("whl", release, "torch") if path.suffix == ".whl" else ("libtorch", release))]
    )


def _sha256_at(blobs: Blobs, key: str) -> str | None:
    if not (report := blobs.read(key + SUFFIX)):
        return None
    return Report.from_json(report.content, f"{blobs.address}/{key}{SUFFIX}").sha256


def _index(blobs: Blobs, folder: str, progress: Progress) -> None:
    def of_files(old: str) -> str:
        known = {name: sha256 for sha256, name in _LINK.findall(old)}
        stored = blobs.children(folder)
        names = [name for name in stored if _NAME.fullmatch(name) and name + SUFFIX in stored]
        hashes = {name: known.get(name) or _sha256_at(blobs, f"{folder}/{name}") for name in names}
        return _page({name: f"{quote(name)}#sha256={hashes[name]}" for name in names})

    keep_current(blobs, f"{folder}/{PAGE}", of_files, progress)
    release, _, project = folder.rpartition("/")
    if project == "torch":
        keep_current(blobs, f"{release}/{PAGE}", lambda _: _page({"torch": "torch/"}), progress)


def _page(links: Mapping[str, str]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="generator" content="rocforge">\n<title>PyTorch for ROCm</title>\n'
        + "".join(f'<a href="{links[name]}">{escape(name)}</a><br>\n' for name in sorted(links))
        + "</html>\n"
    )
