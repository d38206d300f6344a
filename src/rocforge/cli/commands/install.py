import shlex
from pathlib import Path
from typing import Annotated

import typer

from rocforge.progress import Progress
from rocforge.settings import Settings


def command(
    package: Annotated[str, typer.Argument(help="A magma-rocmX.Y package: its file or URL.")],
    prefix: Annotated[
        Path, typer.Option(metavar="DIR", help="MAGMA goes into its magma folder.")
    ] = Path("/opt/rocm"),
) -> None:
    """Unpack MAGMA where PyTorch's build looks for it, with all that it needs to run."""
    from rocforge.export.magma_home import install

    home = install(package, prefix.expanduser().resolve(), Settings.from_environment(), Progress())
    print(f"export MAGMA_HOME={shlex.quote(str(home))}")
