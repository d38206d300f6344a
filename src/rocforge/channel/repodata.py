"""conda's index file, repodata.json."""

import json
from collections.abc import Mapping
from typing import Any

from rocforge.channel.records import Record, is_package_name

REPODATA = "repodata.json"

# Clients prefer these to repodata.json, and two files cannot change at once. So none is ever
# written, and any that another indexer left is deleted before repodata.json changes.
VARIANTS = (
    "repodata.json.zst",
    "repodata.json.bz2",
    "repodata.jlap",
    "repodata_shards.msgpack.zst",
    "current_repodata.json",
    "current_repodata.json.zst",
    "current_repodata.json.bz2",
)


def dump_repodata(subdir: str, records: Mapping[str, Record], **more: Any) -> bytes:
    document = {
        "info": {"subdir": subdir},
        "packages": {name: r for name, r in records.items() if not name.endswith(".conda")},
        "packages.conda": {name: r for name, r in records.items() if name.endswith(".conda")},
        "repodata_version": 1,
        **more,
    }
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode() + b"\n"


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
