"""A package of conda-forge's as a part of one of ours."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rocforge.elf.repack.notices.bom import Part, purl


def installed_records(prefix: Path) -> Iterator[dict[str, Any]]:
    return (json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json")))


def conda_part(record: Mapping[str, Any], licence: str, prefix: Path) -> Part:
    """`record` is its file in the conda-meta folder of `prefix`."""
    name, version, build = record["name"], record["version"], record["build"]
    info = Path(record.get("extracted_package_dir") or "/nowhere", "info")
    packed = {str(p.relative_to(info / "licenses")): p for p in info.glob("licenses/**/*")}
    installed = {
        file.removeprefix("share/licenses/").removeprefix(f"{name}/"): prefix / file
        for file in record.get("files", ())
        if file.startswith("share/licenses/")
    }
    return Part(
        name=name,
        version=version,
        licence=licence,
        purl=purl("conda", name, version, build=build, channel="conda-forge"),
        source=f"The recipe in conda-forge's package {name}-{version}-{build} names it."
        + _feedstock(info),
        texts={f"{name}/{k}": p for k, p in sorted((installed | packed).items()) if p.is_file()},
        sha256=record.get("sha256"),
    )


def _feedstock(info: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        extra = json.loads((info / "about.json").read_bytes())["extra"]
        return f" That recipe is commit {extra['sha']} of {extra['remote_url']}."
    return ""
