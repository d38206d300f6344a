from typing import Annotated

import typer

from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.settings import Settings


def command(
    clear: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Delete one kind of thing, or all; may be repeated."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what the cache holds, or clear it."""
    from rocforge.catalog.catalog import choose
    from rocforge.system import housekeeping
    from rocforge.system.cache_layout import KINDS

    settings = Settings.from_environment()
    if kinds := [choose(kind, ["all", *KINDS], "kind") for kind in clear or ()]:
        housekeeping.clear(settings, KINDS if "all" in kinds else kinds)
    sizes = housekeeping.usage(settings)
    if as_json:
        print_json({"path": str(settings.cache), "limit": settings.cache_limit, "bytes": sizes})
        return
    rows = [(kind, f"{size / 1e9:6.2f}", KINDS[kind].description) for kind, size in sizes.items()]
    print_table(("KIND", "    GB", "WHAT"), rows)
    total, limit = sum(sizes.values()) / 1e9, settings.cache_limit / 1e9
    print(f"\n{total:.1f} GB of at most {limit:.1f} GB, in {settings.cache}")
