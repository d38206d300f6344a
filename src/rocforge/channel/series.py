"""Series: builds of one thing, which differ only in when they were made."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import is_quick, release_of
from rocforge.channel.dependencies import RELEASE_MUTEX, required_build
from rocforge.channel.records import Record
from rocforge.resolve import naming

NIGHTLY_VERSION = re.compile(r"\.dev(\d{8})(?!\d)")


@dataclass(frozen=True)
class Variant:
    """What a package is for. A later build of the same variant replaces an earlier one."""

    name: str
    rocm: RocmVersion | None
    supplier: str | None
    build: str
    """The part of the build string that names the GPUs, the Python and the C++ ABI."""
    quick: bool

    @classmethod
    def of(cls, record: Record) -> Self:
        build = naming.purpose_of(record["build"])
        supplier = required_build(record, RELEASE_MUTEX)
        return cls(record["name"], release_of(record), supplier, build, is_quick(record))


def has_hash(record: Record) -> bool:
    """Whether the build string has a hash of the package's inputs. A metapackage's has none."""
    return naming.has_hash(record["build"])


def nightly_date(record: Record) -> str:
    """YYYYMMDD from a version such as 2.9.0.dev20260131; empty for any other version."""
    match = NIGHTLY_VERSION.search(record["version"])
    return match[1] if match else ""


def series_of(records: Mapping[str, Record]) -> list[list[str]]:
    """The file names of each series, newest first. All nightly versions count as one."""
    series = defaultdict(list)
    for name in sorted(records, key=lambda name: (_age(records[name]), name), reverse=True):
        record = records[name]
        series[Variant.of(record), "" if nightly_date(record) else record["version"]].append(name)
    return list(series.values())


def _age(record: Record) -> tuple[str, int, int]:
    return nightly_date(record), record.get("build_number", 0), record.get("timestamp", 0)
