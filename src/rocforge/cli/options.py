"""The options that say what to build, shared by plan, render, build and feedstock."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _request(
    what: Annotated[str, typer.Argument(metavar="WHAT", help="magma, miopen or pytorch.")],
    rocm: Annotated[str, typer.Option(metavar="X.Y", help="The ROCm release.")],
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            envvar="PYTORCH_ROCM_ARCH",
            help="GPU targets, or all. By default this machine's, else gfx90a.",
        ),
    ] = None,
    system: Annotated[
        str | None, typer.Option("--os", metavar="NAME", help="Like ubuntu22.04 or almalinux8.")
    ] = None,
    supplier: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where ROCm is from: local, debian or amd.")
    ] = None,
    origin: Annotated[
        str, typer.Option("--from", metavar="KIND", help="source compiles; binary repackages.")
    ] = "source",
    profile: Annotated[
        str, typer.Option(metavar="NAME", help="release, or quick for less optimisation.")
    ] = "release",
    python: Annotated[
        str | None, typer.Option(metavar="LIST", help="Python versions, for PyTorch.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="PATH|URL@REF", help="A folder, archive or git ref to compile."),
    ] = None,
    patch: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A patch to apply; may be repeated.")
    ] = None,
    build_number: Annotated[int, typer.Option(metavar="N", help="From 0 to 99.")] = 0,
    no_prune: Annotated[
        bool, typer.Option("--no-prune", help="Keep the supplier's code for every GPU.")
    ] = False,
) -> None:
    """Only its signature is used."""


def takes_plan(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options above, and the plan for them as its first argument."""
    shared = inspect.signature(_request).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def with_plan(**arguments: Any) -> None:
        from rocforge.cli.request import plan_for

        command(plan_for(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own)]
    with_plan.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_plan.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_plan
