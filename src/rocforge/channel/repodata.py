"""conda's index file, repodata.json."""

import json
from collections.abc import Mapping
from typing import Any

from rocforge.channel.records import Record, is_package_name

REPODATA = "repodata.json"
SHARDS_INDEX = "repodata_shards.msgpack.zst"

# Clients prefer these forms to repodata.json, and would not see a change if they stayed behind.
# So none is ever written, and any that another indexer left is deleted before a change.
VARIANTS = (
    "repodata.json.zst",
    "repodata.json.bz2",
    "repodata.jlap",
    "current_repodata.json",
    "current_repodata.json.zst",
    "current_repodata.json.bz2",
)


def dump_repodata(subdir: str, records: Mapping[str, Record], **more: Any) -> bytes:
    document = {"info": {"subdir": subdir}, **by_format(records), "repodata_version": 1, **more}
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def by_format(records: Mapping[str, Record]) -> dict[str, dict[str, Record]]:
    """Split records between conda's two keys, for .tar.bz2 and for .conda files."""
    return {
        "packages": {name: r for name, r in records.items() if not name.endswith(".conda")},
        "packages.conda": {name: r for name, r in records.items() if name.endswith(".conda")},
    }


def records_in(document: Any) -> dict[str, Record]:
    """The records of a parsed repodata.json by file name. Raises ValueError if it is not one."""
    try:
        if "packages" not in document and "packages.conda" not in document:
            raise ValueError("it lists no packages")
        records = {**document.get("packages", {}), **document.get("packages.conda", {})}
        for name, record in records.items():
            if not is_package_name(name) or not {"name", "version", "build"} <= record.keys():
                raise ValueError(f"its entry {name[:80]!r} is malformed")
    except (TypeError, AttributeError) as error:
        raise ValueError("it has the wrong shape") from error
    return records
