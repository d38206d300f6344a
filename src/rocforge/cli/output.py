"""What the commands share for their output, beyond `rocforge.output`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.output import and_more, print_lines

if TYPE_CHECKING:
    from rocforge.verify.audit import FindingGroup


Commands = dict[str, Callable[..., None]]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def print_causes(causes: Sequence["FindingGroup"], most_lines: int | None = None) -> None:
    """Print each cause once, for as many as fit in `most_lines`."""
    printed = 0
    for number, cause in enumerate(causes):
        lines = _lines(cause)
        printed += len(lines)
        # Two lines are kept for saying that there are more.
        if most_lines is not None and number and printed + 2 > most_lines:
            print(f"\nCauses not shown: {len(causes) - number}. --all lists every finding.")
            return
        print_lines(lines)


def _lines(cause: "FindingGroup") -> list[str]:
    files = list(dict.fromkeys(finding.file for finding in cause.findings))
    others = [f"  The same holds for {and_more(cause.other_items)}."] if cause.other_items else []
    return [*cause.findings[0].lines(files), *others]
