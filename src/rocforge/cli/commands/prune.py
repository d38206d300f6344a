"""rocforge prune"""

import os
from pathlib import Path
from typing import Annotated

import typer

from rocforge.catalog.cards import parse_arch
from rocforge.catalog.loading import load_catalog
from rocforge.cli.output import JsonFlag, print_json
from rocforge.drafts import draft_in
from rocforge.errors import InputError
from rocforge.files import user_path
from rocforge.ownership import is_within, note_of_move, put_in_place, require_folder
from rocforge.progress import Progress


def command(
    file: Annotated[
        Path, typer.Argument(help="A library, or a folder of libraries or kernel data.")
    ],
    arch: Annotated[
        list[str], typer.Option("--arch", metavar="LIST", help="The GPUs to keep: gfx90a,gfx1100.")
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="Where to write. A library may replace itself."
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Keep only these GPUs' code, and verify that nothing else changed."""
    from rocforge.elf.prune import prune_folder, prune_library

    gpus = parse_arch(",".join(arch), load_catalog().cards, known=None)
    if file.is_dir():
        destination = user_path(output)
        require_folder(destination, "Name a new or empty folder.")
        pruned = prune_folder(file, destination, gpus)
    else:
        destination = _file_to_write(file, output)
        if is_within(destination, file):
            pruned = prune_library(file, destination, gpus)
        else:
            with draft_in(destination.parent) as draft:
                pruned = prune_library(file, draft, gpus)
                if moved := put_in_place(draft, destination):
                    Progress().note(note_of_move(moved))
    kept, dropped = list(map(str, pruned.kept)), list(map(str, pruned.dropped))
    if as_json:
        sizes = {"size_before": pruned.size_before, "size_after": pruned.size_after}
        print_json({"output": str(destination), "kept": kept, "dropped": dropped, **sizes})
        return
    print(f"{destination}: {pruned.size_before / 1e6:,.2f} MB -> {pruned.size_after / 1e6:,.2f} MB")
    print(f"kept:    {', '.join(kept) or 'nothing'}")
    print(f"dropped: {', '.join(dropped) or 'nothing'}")


def _file_to_write(library: Path, output: str) -> Path:
    """A library is replaced only if `output` names it outright, not through a link or a folder."""
    path = user_path(output)
    names_a_folder = output.endswith(("/", "/.")) or path.is_dir()
    destination = path / library.name if names_a_folder else path
    require_folder(destination.parent)
    if destination.is_symlink() and not destination.exists():
        raise InputError(f"{destination} is a link that leads nowhere.", "Choose another --output.")
    if destination.exists() and not destination.is_file():
        raise InputError(f"{destination} is not a regular file.", "Name the file to write.")
    own_names = (os.path.normpath(library.absolute()), os.path.realpath(library))
    is_named = not names_a_folder and os.path.normpath(destination.absolute()) in own_names
    if is_within(destination, library) and not is_named:
        raise InputError(
            f"Writing {destination} would change the input, {library}.",
            "Choose another --output, or give the input's own name to prune it in place.",
        )
    return destination
