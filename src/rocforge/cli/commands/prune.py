"""rocforge prune"""

from pathlib import Path
from typing import Annotated

import typer

from rocforge.catalog.cards import parse_arch
from rocforge.cli.output import JsonFlag, print_json


def command(
    file: Annotated[Path, typer.Argument(help="A shared library, or a folder of kernel data.")],
    arch: Annotated[
        list[str], typer.Option("--arch", metavar="LIST", help="The GPUs to keep: gfx90a,gfx1100.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to write. A library may replace itself.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Keep only these GPUs' code, and prove that nothing else changed."""
    from rocforge.elf.prune import prune_kernel_data, prune_library

    prune = prune_kernel_data if file.is_dir() else prune_library
    pruned = prune(file, output, parse_arch(",".join(arch), known=None))
    kept, dropped = list(map(str, pruned.kept)), list(map(str, pruned.dropped))
    if as_json:
        sizes = {"size_before": pruned.size_before, "size_after": pruned.size_after}
        print_json({"output": str(output), "kept": kept, "dropped": dropped, **sizes})
        return
    print(f"{output}: {pruned.size_before / 1e6:,.2f} MB -> {pruned.size_after / 1e6:,.2f} MB")
    print(f"kept:    {', '.join(kept)}")
    print(f"dropped: {', '.join(dropped) or 'nothing'}")
