"""The rules for adding to a section, whether by publishing or by promotion."""

from collections.abc import Mapping

from rocforge.channel.admission import is_quick, refusal
from rocforge.channel.index import Index
from rocforge.channel.records import Record


def new_to(index: Index, records: Mapping[str, Record], *, allow_quick: bool) -> dict[str, Record]:
    """The records that this section has never had. Refuses those that it must not take."""
    known = {name: index.sha256_of(name) for name in records}
    if taken := [name for name, old in known.items() if old not in (None, records[name]["sha256"])]:
        raise refusal(
            [
                f"{name} was already published in {index.section} with other bytes."
                for name in taken
            ],
            "A published file never changes: build it with a higher --build-number.",
        )
    new = {name: records[name] for name, old in known.items() if old is None}
    if not allow_quick and (quick := [name for name, record in new.items() if is_quick(record)]):
        raise refusal(
            [f"{name} is a quick build." for name in quick],
            "Build with --profile release, or pass --allow-quick.",
        )
    return new
