from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.options import takes_plan
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.releases.plan import Plan


@takes_plan
def command(
    plan: "Plan",
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The channel to add them to.")
    ] = Path("output"),
    builder: Annotated[
        str, typer.Option(metavar="NAME", help="conda-build or boa.")
    ] = "conda-build",
    jobs: Annotated[
        int | None,
        typer.Option("-j", "--jobs", metavar="N", envvar="MAX_JOBS", help="Compilers at once."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Render, build, audit and smoke-test packages, and add them to a channel."""
    from rocforge.build.builders import BUILDERS
    from rocforge.build.pipeline import Job, build
    from rocforge.cli.request import choose

    if jobs is not None and jobs < 1:
        raise InputError(f"{jobs} is not a number of jobs.", "Choose 1 or more.")
    builder = choose(builder, BUILDERS, "builder")
    job = Job(plan, output.expanduser().resolve(), builder, jobs or Job.jobs)
    packages = build(job, Settings.from_environment(), Progress())
    if as_json:
        print_json({"channel": str(job.output), "packages": [str(path) for path in packages]})
        return
    print_table(("PACKAGE", "MB"), [(p.name, f"{p.stat().st_size / 1e6:7.1f}") for p in packages])
    wanted = plan.package_name(plan.product.name)
    print(f"\nInstall with: conda install -c {job.output.as_uri()} -c conda-forge {wanted}")
