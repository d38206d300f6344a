from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings


def command(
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
    from rocforge.catalog.catalog import choose as choose_name
    from rocforge.catalog.version import RocmVersion
    from rocforge.cli import request
    from rocforge.export.choice import PackageFilter, choose
    from rocforge.export.libtorch import Libtorch
    from rocforge.export.pipeline import export
    from rocforge.export.wheel import Wheel
    from rocforge.pipeline.run import require_folder

    is_wheel = choose_name(what, ["wheel", "libtorch"], "form") == "wheel"
    if is_wheel and without_deps:
        raise InputError("A wheel always holds its dependencies.", "Leave out --without-deps.")
    wish = PackageFilter(
        package="pytorch" if is_wheel else "libtorch",
        rocm=RocmVersion.parse(rocm) if rocm else None,
        pythons=request.parse_pythons(python),
        targets=request.requested_targets(arch),
    )
    output = output.expanduser().resolve()
    require_folder(output)
    form = Wheel if is_wheel else partial(Libtorch, with_dependencies=not without_deps)
    settings, progress = Settings.from_environment(), Progress()
    files = [
        export(built, form, wish.targets, output, settings, progress)
        for built in choose([path.expanduser() for path in packages or [Path("output")]], wish)
    ]
    if as_json:
        print_json({"exports": [str(file) for file in files]})
    else:
        print_table(
            ("FILE", "     MB"), [(str(f), f"{f.stat().st_size / 1e6:7.1f}") for f in files]
        )
