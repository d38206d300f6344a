"""Taking the traces of the build's folder out of an unpacked package.

conda-build records its own prefix as the one that installers replace, and pip records the hashes of
scripts that name it. Either would tell where the package was built, and change its bytes with that.
"""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rocforge.files import record_hash, sha256_of, write_json

PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
"""conda's own name for a prefix that is not known yet."""
_RECORD = ".dist-info/RECORD"
# pip's script goes through sh if Python's path is long. That would fail in an environment whose
# path has a space, whereas conda adapts a plain shebang to the place where it installs.
_THROUGH_SH = re.compile(rb"""\A#!/bin/sh\n'''exec' (\S+) "\$0" "\$@"\n' '''\n?""")

PathEntry = dict[str, Any]


@contextmanager
def listed_files(tree: Path) -> Iterator[list[PathEntry]]:
    """Yield the entries of info/paths.json, and write conda's lists of files from them again."""
    listing = tree / "info/paths.json"
    document = json.loads(listing.read_bytes())
    yield document["paths"]
    write_json(listing, document)
    (tree / "info/files").write_text("".join(f"{entry['_path']}\n" for entry in document["paths"]))


def measure(tree: Path, entry: PathEntry) -> None:
    """A link's entry describes the file that it leads to, which may be another package's."""
    if (file := tree / entry["_path"]).is_file():
        entry |= {"sha256": sha256_of(file), "size_in_bytes": file.stat().st_size}


def remove_traces(tree: Path) -> None:
    """A package that has none keeps its bytes, as one that is published under a fixed name must."""
    # This repeats the placeholders of paths.json, for conda before 4.3.
    placeholders = tree / "info/has_prefix"
    if not (placeholders.exists() or _RECORD in (tree / "info/files").read_text()):
        return
    placeholders.unlink(missing_ok=True)
    with listed_files(tree) as entries:
        for entry in entries:
            # In a binary file the placeholder must keep its length.
            if entry.get("file_mode") == "text":
                file, prefix = tree / entry["_path"], entry["prefix_placeholder"]
                text = file.read_bytes().replace(prefix.encode(), PLACEHOLDER.encode())
                file.write_bytes(_THROUGH_SH.sub(rb"#!\1\n", text))
                entry["prefix_placeholder"] = PLACEHOLDER
                measure(tree, entry)
        for entry in entries:
            if entry["_path"].endswith(_RECORD):
                _drop_outdated_hashes(tree / entry["_path"])
                measure(tree, entry)


def _drop_outdated_hashes(record: Path) -> None:
    """pip needs only the names. Libraries, too, have been relocated or pruned since it ran."""
    with record.open(newline="", encoding="utf-8") as stream:
        rows = list(filter(None, csv.reader(stream)))
    with record.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        for name, *hash_and_size in rows:
            file = record.parents[1] / name
            holds = file.is_file() and record_hash(file) in hash_and_size
            writer.writerow([name, *hash_and_size] if holds else [name, "", ""])
