"""Which packages of an index rest on which, judged by name alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rocforge.channel.records import Record


def needed_names(record: Record) -> set[str]:
    return {re.split(r"[\s=<>!~\[]", spec.strip())[0] for spec in record.get("depends", ())}


def dependents(records: Mapping[str, Record], package_names: Iterable[str]) -> set[str]:
    """The files that need any of these packages, directly or through others."""
    users = defaultdict(list)
    for file, record in records.items():
        for name in needed_names(record):
            users[name].append(file)
    found: set[str] = set()
    pending = list(package_names)
    while pending:
        files = users.pop(pending.pop(), [])
        found.update(files)
        pending += [records[file]["name"] for file in files]
    return found


def dependencies_first(records: Mapping[str, Record]) -> list[str]:
    """A package has more dependents than anything that needs it, and cycles do no harm."""
    names = {record["name"] for record in records.values()}
    weight = {name: len(dependents(records, [name])) for name in names}
    return sorted(records, key=lambda file: (-weight[records[file]["name"]], file))
