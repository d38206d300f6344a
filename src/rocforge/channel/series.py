"""Series: builds of one thing, which differ only in when they were made."""

import re
from collections import defaultdict
from collections.abc import Mapping

from rocforge.channel.admission import PROOF
from rocforge.channel.records import Record

NIGHTLY_VERSION = re.compile(r"\.dev(\d{8})(?!\d)")
_HASH_AND_NUMBER = re.compile(r"(^|_)h[0-9a-f]{7,}(_\d+)?$|(^|_)\d+$")


def nightly_date(record: Record) -> str:
    """YYYYMMDD from a version such as 2.9.0.dev20260131; empty for any other version."""
    match = NIGHTLY_VERSION.search(record["version"])
    return match[1] if match else ""


def series_of(records: Mapping[str, Record]) -> list[list[str]]:
    """The file names of each series, newest first."""
    series = defaultdict(list)
    for name in sorted(records, key=lambda name: (_age(records[name]), name), reverse=True):
        series[_identity(records[name])].append(name)
    return list(series.values())


def _identity(record: Record) -> tuple[str, ...]:
    # What is left of the build string names the release, the GPUs, the Python and the profile.
    version = "" if nightly_date(record) else record["version"]
    variant = _HASH_AND_NUMBER.sub("", record["build"])
    return record["name"], version, variant, str(record.get(PROOF, {}).get("rocm"))


def _age(record: Record) -> tuple[str, int, int]:
    return nightly_date(record), record.get("build_number", 0), record.get("timestamp", 0)
