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
    as_json: JsonFlag = False,
) -> None:
    """Install a package into a root with no ROCm, and run it."""
    from rocforge.pipeline.retest import retest
    from rocforge.products.pytorch.installed import check_environment
    from rocforge.verify.smoke import require_passed

    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise InputError(f"Cannot read --launcher: {error}.", "Check its quotes.") from error
    if package.is_dir():
        outcomes, advice = check_environment(package, words, Progress()), "Try `rocforge doctor`."
    else:
        outcomes = retest(package, words, Settings.from_environment(), Progress())
        advice = "Do not publish it."
    if as_json:
        print_json({"outcomes": [asdict(outcome) for outcome in outcomes]})
    require_passed(outcomes, advice)
