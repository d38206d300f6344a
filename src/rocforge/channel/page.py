"""The channel's front page, made from its indexes alone."""

import base64
import functools
import hashlib
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import PROOF, is_quick, is_shared, release_of
from rocforge.channel.dependencies import needed_names
from rocforge.channel.index import STABLE, Index, Section
from rocforge.channel.records import SUBDIR, Record

_ASSETS = Path(__file__).with_name("assets")


@dataclass(frozen=True)
class Row:
    record: Record
    link: str
    spec: str
    quick: bool


@dataclass(frozen=True)
class Group:
    """The packages of one release for one GPU or, where `gpu` is empty, with no GPU code."""

    gpu: str
    specs: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Release:
    section: Section
    rocm: RocmVersion | None
    groups: Sequence[Group]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["quote"] = shlex.quote
    return environment.get_template("page.html")


def render_page(indexes: Sequence[Index], address: Callable[[Section], str]) -> str:
    releases = [release for index in indexes for release in _releases(index)]
    releases.sort(key=lambda release: release.rocm or RocmVersion(0, 0), reverse=True)
    releases.sort(key=lambda release: release.section.label != STABLE)
    script = (_ASSETS / "page.js").read_text()
    return _template().render(
        releases=releases,
        address=address,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _releases(index: Index) -> Iterator[Release]:
    grouped: dict[RocmVersion | None, dict[str, dict[str, Record]]] = defaultdict(dict)
    for name, record in index.records.items():
        release = release_of(record) or index.section.rocm
        # A mutex or selector for some GPU does not mean that this release has code for it.
        targets = [] if is_shared(record) else record.get(PROOF, {}).get("targets")
        for gpu in targets or [""]:
            grouped[release].setdefault(str(gpu), {})[name] = record
    offered = {record["name"] for record in index.records.values()}
    for rocm, by_gpu in grouped.items():
        groups = []
        for gpu in sorted(by_gpu, key=lambda gpu: (not gpu, len(gpu.partition(":")[0]), gpu)):
            specs = _install_specs(by_gpu[gpu], offered, rocm, gpu) if rocm and gpu else []
            groups.append(Group(gpu, shlex.join(specs), _rows(index.section, by_gpu[gpu])))
        yield Release(index.section, rocm, groups)


def _install_specs(
    records: Mapping[str, Record], offered: set[str], rocm: RocmVersion, gpu: str
) -> list[str]:
    """The packages at the top of this group, held to its release and its GPU."""
    names = {record["name"] for record in records.values()}
    tops = sorted(names.difference(*map(needed_names, records.values())))
    if "pytorch" in names and "pytorch-rocm" in offered:
        tops = ["pytorch-rocm", *(name for name in tops if name != "pytorch")]
    selector = f"rocm-{gpu.partition(':')[0]}"
    specs = [*tops, *([selector] if selector in offered else [])]
    specs += [f"rocforge-release={rocm.release}"] if "rocforge-release" in offered else []
    return list(dict.fromkeys(specs))


def _rows(section: Section, records: Mapping[str, Record]) -> list[Row]:
    names = sorted(records, key=_natural, reverse=True)
    return [
        Row(
            record=records[name],
            link="/".join((*section.parts, SUBDIR, name)),
            spec=shlex.quote("{name}={version}={build}".format_map(records[name])),
            quick=is_quick(records[name]),
        )
        for name in sorted(names, key=lambda name: records[name]["name"])
    ]


def _natural(text: str) -> str:
    """Sorts 2.10 after 2.9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text)
