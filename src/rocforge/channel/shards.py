"""The sharded form of an index (CEP 16), with one small file for each package name.

pixi and py-rattler ask for this form first. They fall back to repodata.json after a 404, but not
after the 403 with which a bucket answers a reader who may not list it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping

import msgspec
import zstandard

from rocforge.channel.records import Record
from rocforge.channel.repodata import by_format

SHARDS = "shards"

_CHECKSUMS = ("md5", "sha256")


def split_into_shards(subdir: str, records: Mapping[str, Record]) -> tuple[bytes, dict[str, bytes]]:
    """Return the list of shards, and each shard by its file name in the folder `SHARDS`."""
    by_name: dict[str, dict[str, Record]] = defaultdict(dict)
    for file, record in records.items():
        checksums = {key: bytes.fromhex(record[key]) for key in _CHECKSUMS if record.get(key)}
        by_name[record["name"]][file] = record | checksums
    shards = {name: _pack({**by_format(files), "removed": []}) for name, files in by_name.items()}
    digests = {name: hashlib.sha256(shard).digest() for name, shard in shards.items()}
    info = {"subdir": subdir, "base_url": "", "shards_base_url": f"./{SHARDS}/"}
    return (
        _pack({"version": 1, "info": info, "shards": digests}),
        {f"{digests[name].hex()}.msgpack.zst": shard for name, shard in shards.items()},
    )


def _pack(document: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(document, order="deterministic"))
