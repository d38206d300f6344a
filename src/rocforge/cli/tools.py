"""The commands for those who use the packages, or a part of the build, without conda."""

import os
import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rocforge.catalog.cards import parse_arch
from rocforge.catalog.loading import load_catalog
from rocforge.cli.output import Commands, JsonFlag
from rocforge.errors import BuildError, InputError
from rocforge.files import draft_in, user_path
from rocforge.output import print_json, print_table
from rocforge.ownership import (
    is_within,
    note_of_move,
    put_in_place,
    require_folder,
    require_writable_folder,
)
from rocforge.progress import Progress
from rocforge.settings import Settings


def export_command(
    what: Annotated[str, typer.Argument(metavar="FORM", help="wheel or libtorch.")],
    packages: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PACKAGE]...", help="Files, or a channel's folder: by default output."
        ),
    ] = None,
    rocm: Annotated[str | None, typer.Option(metavar="X.Y", help="Only this release.")] = None,
    python: Annotated[str, typer.Option(metavar="LIST", help="Only these Pythons.")] = "",
    arch: Annotated[
        str,
        typer.Option(
            metavar="LIST",
            envvar="PYTORCH_ROCM_ARCH",
            help="The GPU targets to keep. By default, all that were built.",
        ),
    ] = "all",
    without_deps: Annotated[
        bool, typer.Option("--without-deps", help="Leave ROCm and the rest out of libtorch.")
    ] = False,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")
    ] = Path("output/exports"),
    as_json: JsonFlag = False,
) -> None:
    """Make a wheel or a libtorch archive of a PyTorch that is already built."""
    from rocforge.catalog.model import choose as choose_name
    from rocforge.catalog.version import RocmVersion
    from rocforge.cli import request
    from rocforge.export.formats import Libtorch, Wheel
    from rocforge.export.pipeline import PackageFilter, choose, export

    is_wheel = choose_name(what, ["wheel", "libtorch"], "form") == "wheel"
    if is_wheel and without_deps:
        raise InputError("A wheel always holds its dependencies.", "Leave out --without-deps.")
    wish = PackageFilter(
        package="pytorch" if is_wheel else "libtorch",
        rocm=RocmVersion.parse(rocm) if rocm else None,
        pythons=request.parse_pythons(python),
        targets=request.requested_targets(arch),
    )
    output = output.resolve()
    require_writable_folder(output)
    form = Wheel if is_wheel else partial(Libtorch, with_dependencies=not without_deps)
    settings, progress = Settings.from_environment(), Progress()
    files = [
        export(built, form, wish.targets, output, settings, progress)
        for built in choose(packages or [Path("output")], wish)
    ]
    if as_json:
        print_json({"exports": [str(file) for file in files]})
    else:
        print_table(
            ("FILE", "     MB"), [(str(f), f"{f.stat().st_size / 1e6:7.1f}") for f in files]
        )


def install_command(
    package: Annotated[str, typer.Argument(help="A magma-rocmX.Y package: its file or URL.")],
    prefix: Annotated[
        Path, typer.Option(metavar="DIR", help="MAGMA goes into its magma folder.")
    ] = Path("/opt/rocm"),
) -> None:
    """Unpack MAGMA where PyTorch's build looks for it, with all that it needs to run."""
    from rocforge.export.magma_home import install

    home = install(package, prefix.resolve(), Settings.from_environment(), Progress())
    print(f"export MAGMA_HOME={shlex.quote(str(home))}")


def prune_command(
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


def hipify_command(
    tree: Annotated[Path, typer.Argument(metavar="DIR", help="The top of a PyTorch source tree.")],
    as_json: JsonFlag = False,
) -> None:
    """Turn a PyTorch tree's CUDA into HIP. It is safe to repeat and to interrupt."""
    from rocforge.products.pytorch.hipify import HipifyError, NotPyTorchError, hipify

    try:
        outcome = hipify(tree)
    except NotPyTorchError as error:
        raise InputError(*error.args) from error
    except HipifyError as error:
        raise BuildError(*error.args) from error
    if as_json:
        print_json(asdict(outcome))
    else:
        print(outcome)


COMMANDS: Commands = {
    "export": export_command,
    "install": install_command,
    "prune": prune_command,
    "hipify": hipify_command,
}
