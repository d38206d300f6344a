"""rocforge hipify"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rocforge.cli.output import JsonFlag, print_json
from rocforge.errors import BuildError, InputError


def command(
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
