import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rocforge.cli.output import JsonFlag, print_json
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings


def command(
    package: Annotated[
        Path, typer.Argument(help="A package in its channel, or an environment that has PyTorch.")
    ],
    launcher: Annotated[
        str, typer.Option(metavar="CMD", help="Runs each program, like 'srun --gpus=1'.")
    ] = "",
    preload: Annotated[
        Path | None,
        typer.Option(metavar="LIBRARY", help="Run the GPU checks on this emulator, with numbers."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable that the emulator needs. Repeatable."),
    ] = None,
    mount: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="A folder that the emulator needs. Repeatable."),
    ] = None,
    own_tests: Annotated[
        bool, typer.Option("--own-tests", help="Also run thousands of PyTorch's own tests.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Install a package into a root with no ROCm, audit it and run it."""
    from rocforge.pipeline.verification import verify_package
    from rocforge.products.pytorch.installed import check_environment
    from rocforge.verify.smoke import require_passed
    from rocforge.verify.smoke.emulator import Emulator

    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise InputError(f"Cannot read --launcher: {error}.", "Check its quotes.") from error
    if (env or mount) and not preload:
        raise InputError("--env and --mount are for an emulator.", "Name one with --preload.")
    emulator = Emulator.parse(preload, env or (), mount or ()) if preload else None
    if package.is_dir():
        outcomes = check_environment(package, words, emulator, Progress(), own_tests=own_tests)
        if as_json:
            print_json({"outcomes": list(map(asdict, outcomes))})
        require_passed(outcomes, "Try `rocforge doctor`.")
        return
    result = verify_package(
        package, words, emulator, Settings.from_environment(), Progress(), own_tests=own_tests
    )
    if as_json:
        findings = list(map(asdict, result.audit.findings))
        print_json({"outcomes": list(map(asdict, result.outcomes)), "findings": findings})
    result.require_passed(package.name, "Do not publish it.")
