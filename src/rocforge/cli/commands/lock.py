from typing import Annotated

import typer

from rocforge.progress import Progress
from rocforge.settings import Settings


def command(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LOCK]...",
            help="A Debian suite such as sid, or keyrings, sources or tools.  [default: all]",
        ),
    ] = None,
    keep_versions: Annotated[
        bool, typer.Option("--keep-versions", help="Only add the packages that a lock lacks.")
    ] = False,
) -> None:
    """Lock today's Debian packages and conda tools."""
    from rocforge.catalog.catalog import choose
    from rocforge.catalog.loading import load_catalog
    from rocforge.pipeline.locks import Locker
    from rocforge.system import housekeeping

    settings = Settings.from_environment()
    locks = Locker(load_catalog(), settings, Progress(), keep_versions).locks
    chosen = dict.fromkeys(choose(name, locks, "lock") for name in names or locks)
    with housekeeping.in_use(settings):
        for name in chosen:
            update = locks[name]()
            revision = "" if update.revision is None else f", revision {update.revision}"
            print(f"{update.file}: {'updated' if update.changes else 'unchanged'}{revision}")
            for entry, (before, after) in update.changes.items():
                print(f"  {entry}: {before or 'none'} -> {after or 'none'}")
