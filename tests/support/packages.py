"""Small, valid .conda packages, each with a passing report beside it."""

import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import replace
from pathlib import PurePath

import zstandard

from rocforge.files import sha256_of
from rocforge.verify.report import Outcome, Report, read_report, write_report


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

    `files` maps installed paths to text, bytes or, for a link, a PurePath; by default there is
    one, share/NAME.txt.
    Other keywords, such as `constrains` or `build_number`, go into info/index.json.
    """
    stem = f"{name}-{version}-{build}"
    if files is None:
        files = {f"share/{name}.txt": stem}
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
            "path_type": "softlink" if isinstance(content, PurePath) else "hardlink",
            "sha256": hashlib.sha256(_as_bytes(content)).hexdigest(),
            "size_in_bytes": len(_as_bytes(content)),
        }
        for path, content in files.items()
    ]
    info = {
        "info/index.json": json.dumps(index),
        "info/about.json": json.dumps(about or {}),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        "info/files": "".join(f"{path}\n" for path in files),
    }
    folder.mkdir(parents=True, exist_ok=True)
    package = folder / f"{stem}.conda"
    package.unlink(missing_ok=True)  # A channel may hold a hard link to the old one.
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), '{"conda_pkg_format_version": 2}')
        archive.writestr(zipfile.ZipInfo(f"pkg-{stem}.tar.zst"), _tar_zst(files))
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
    if isinstance(content, PurePath):
        return b""
    return content.encode() if isinstance(content, str) else content


def _tar_zst(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            data = _as_bytes(content)
            member = tarfile.TarInfo(path)
            member.size = len(data)
            if isinstance(content, PurePath):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            member.mode = 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            archive.addfile(member, io.BytesIO(data))
    return zstandard.compress(buffer.getvalue(), 1)
