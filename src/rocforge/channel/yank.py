"""Yanking: named files stop being offered, but stay in the store for lock files."""

import difflib
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from rocforge.channel.admission import refusal
from rocforge.channel.index import Index
from rocforge.channel.stores import require_sections
from rocforge.channel.transaction import Transaction, Update
from rocforge.errors import InputError

_LONGEST_REASON = 500


def yank(transaction: Transaction, names: Collection[str], reason: str | None) -> list[Update]:
    """Yank files from every section that has them or, with no reason, offer them again."""
    store = transaction.store
    indexes = [store.read(section) for section in require_sections(store)]
    known = {name for index in indexes for name in index.stored}
    if unknown := sorted(set(names) - known):
        similar = difflib.get_close_matches(unknown[0], known, n=1)
        raise InputError(
            refusal([f"The channel has no file {name[:200]!r}." for name in unknown], "").cause,
            f"Did you mean {similar[0]}?" if similar else "Give the whole name of each file.",
        )

    def plan(index: Index) -> Index:
        return index.unyanking(names) if reason is None else index.yanking(names, reason)

    sections = [index.section for index in indexes if index.stored.keys() & names]
    advice = "Name what is missing too" if reason is None else "Yank those too, publish a fix first"
    return transaction.run(dict.fromkeys(sections, plan), advice=f"{advice}, or pass --force.")


def file_names(words: Sequence[str]) -> list[str]:
    """Reduce paths, and addresses as lock files hold them, to the names of the files."""
    names = (PurePosixPath(unquote(word.strip().partition("#")[0])).name for word in words)
    return list(dict.fromkeys(names))


def parse_reason(text: str | None) -> str:
    reason = " ".join((text or "").split())
    if not reason:
        raise InputError("A yank needs a reason.", 'Say what is wrong with --reason "TEXT".')
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        raise InputError(
            "The reason is too long, or is not plain text.",
            f"Keep it within {_LONGEST_REASON} printable characters.",
        )
    return reason
