"""rocforge doctor"""

from pathlib import Path
from typing import Annotated

import typer

from rocforge.catalog.loading import load_catalog
from rocforge.cli.output import Commands, JsonFlag
from rocforge.errors import CheckFailedError
from rocforge.settings import Settings


def doctor_command(
    sysfs: Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is.")] = Path("/sys"),
    prefix: Annotated[
        Path | None,
        typer.Option(metavar="ENV", help="An environment to audit, and check against the GPUs."),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="URL", help="The channel or folder to install from.")
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(metavar="GPU", help="A card or target to advise on, in place of those here."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """List this machine's GPUs, say what to install for them, and find why it fails."""
    from rocforge.doctor import diagnose, existing_folder, named_gpu
    from rocforge.doctor.advice import KnownReleases, Packages, releases_in
    from rocforge.doctor.audited import audited_environment
    from rocforge.doctor.channel import Channel
    from rocforge.doctor.environment import Environment
    from rocforge.doctor.machine import Machine
    from rocforge.doctor.printing import print_diagnosis

    machine, catalog = Machine(existing_folder(sysfs)), load_catalog()
    gpu = None if arch is None else named_gpu(arch, catalog.cards)
    environment = None
    if prefix:
        environment = audited_environment(existing_folder(prefix))
    elif channel is None and arch is None:  # Those two ask what to install.
        environment = Environment.in_use(machine.environment)
    packages: Packages = KnownReleases.beside(environment, releases_in(catalog), machine.glibc)
    if channel is not None:
        packages = Channel(channel, machine.glibc, Settings.from_environment())
    diagnosis = diagnose(machine, packages, environment, gpu)
    print_diagnosis(diagnosis, catalog.cards, as_json=json)
    if not diagnosis.passed:
        raise typer.Exit(CheckFailedError.exit_code)


COMMANDS: Commands = {
    "doctor": doctor_command,
}
