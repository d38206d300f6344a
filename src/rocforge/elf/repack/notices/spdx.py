"""SPDX licence expressions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase


def all_of(expressions: Iterable[str]) -> str:
    """Join expressions with AND, in their order and without repeating a licence."""
    terms = list(dict.fromkeys(term for each in expressions for term in _terms(each)))
    return " AND ".join(terms)


def licence_of(name: str, known: Mapping[str, str]) -> str | None:
    """Look a name up in a table of patterns, where a later entry overrides an earlier one."""
    return next((known[key] for key in reversed(list(known)) if fnmatchcase(name, key)), None)


def reference_to(name: str) -> str:
    """Return the expression for a licence that is known only by the text that came with `name`."""
    return "LicenseRef-" + re.sub(r"[^A-Za-z0-9.]+", "-", name.partition(".so")[0]).strip("-")


def _terms(expression: str) -> Iterator[str]:
    depth, terms, has_choice = 0, [""], False
    for word in expression.split():
        if word == "AND" and not depth:
            terms.append("")
        else:
            has_choice |= word == "OR" and not depth
            terms[-1] += f" {word}"
        depth += word.count("(") - word.count(")")
    yield from [f"({expression})"] if has_choice else map(str.strip, terms)
