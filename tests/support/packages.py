"""Small, valid .conda packages, each with a passing report beside it."""

import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import replace

import zstandard

from rocforge.check.report import Outcome, Report, read_report, write_report
from rocforge.files import sha256_of


def make_package(
    folder,
    name,
    version="1.0",
    build="0",
    *,
    depends=(),
    files=None,
    about=None,
    report=True,
    rocm="5.7",
    profile="release",
    targets=(),
    **index_fields,
):
    """Write NAME-VERSION-BUILD.conda into `folder`. The same arguments give the same bytes.

    `files` maps installed paths to text or bytes; by default there is one, share/NAME.txt.
    Other keywords, such as `constrains` or `build_number`, go into info/index.json.
    """
    stem = f"{name}-{version}-{build}"
    if files is None:
        files = {f"share/{name}.txt": stem}
    payload = {path: _as_bytes(content) for path, content in files.items()}
    index = {
        "name": name,
        "version": version,
        "build": build,
        "build_number": 0,
        "depends": list(depends),
        "subdir": "linux-64",
        **index_fields,
    }
    paths = [
        {
            "_path": path,
            "path_type": "hardlink",
            "sha256": hashlib.sha256(content).hexdigest(),
            "size_in_bytes": len(content),
        }
        for path, content in payload.items()
    ]
    info = {
        "info/index.json": json.dumps(index),
        "info/about.json": json.dumps(about or {}),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        "info/files": "".join(f"{path}\n" for path in payload),
    }
    folder.mkdir(parents=True, exist_ok=True)
    package = folder / f"{stem}.conda"
    package.unlink(missing_ok=True)  # A channel may hold a hard link to the old one.
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), '{"conda_pkg_format_version": 2}')
        archive.writestr(zipfile.ZipInfo(f"pkg-{stem}.tar.zst"), _tar_zst(payload))
        archive.writestr(zipfile.ZipInfo(f"info-{stem}.tar.zst"), _tar_zst(info))
    if report:
        passed = (Outcome("install", "passed", "a stand-in: nothing was run"),)
        sha256 = sha256_of(package)
        write_report(
            package, Report(package.name, sha256, rocm, profile, tuple(targets), (), passed)
        )
    return package


def change_report(package, **fields):
    """Rewrite some fields of the report beside a package."""
    write_report(package, replace(read_report(package), **fields))
    return package


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def _tar_zst(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            data = _as_bytes(content)
            member = tarfile.TarInfo(path)
            member.size = len(data)
            member.mode = 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            archive.addfile(member, io.BytesIO(data))
    return zstandard.compress(buffer.getvalue(), 1)
