"""rocforge doctor"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.catalog.cards import Card, cards_of, parse_arch
from rocforge.catalog.loading import load_catalog
from rocforge.catalog.targets import GpuTarget
from rocforge.cli.output import Commands, JsonFlag
from rocforge.errors import CheckFailedError, InputError
from rocforge.output import print_findings, print_json, print_table, print_verdict
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.doctor import Diagnosis
    from rocforge.doctor.advice import Assessment


def doctor_command(
    sysfs: Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is.")] = Path("/sys"),
    prefix: Annotated[
        Path | None, typer.Option(metavar="ENV", help="An environment to check against the GPUs.")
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
    from rocforge.doctor import diagnose
    from rocforge.doctor.advice import KnownReleases, Packages
    from rocforge.doctor.channel import Channel
    from rocforge.doctor.machine import Machine

    machine, catalog = Machine(sysfs), load_catalog()
    named_gpu = None if arch is None else _one_gpu(arch, catalog.cards)
    packages: Packages = KnownReleases(catalog, machine.glibc)
    if channel is not None:
        packages = Channel(channel, machine.glibc, Settings.from_environment())
    diagnosis = diagnose(machine, packages, prefix, named_gpu)
    glibc = ".".join(map(str, machine.glibc)) if machine.glibc else None
    if json:
        print_json(
            {
                "passed": diagnosis.passed,
                "gpus": [_document(verdict, catalog.cards) for verdict in diagnosis.verdicts],
                "glibc": glibc,
                "install": diagnosis.install,
                "install_for_all": diagnosis.install_for_all,
                "findings": [asdict(finding) for finding in diagnosis.findings],
            }
        )
    else:
        _print(diagnosis, glibc, catalog.cards)
    if not diagnosis.passed:
        raise typer.Exit(CheckFailedError.exit_code)


def _one_gpu(text: str, cards: tuple[Card, ...]) -> GpuTarget:
    first, *others = parse_arch(text, cards, known=None)
    if others:
        raise InputError("The doctor's --arch takes one GPU.", "Run it once for each.")
    return GpuTarget(first.processor)


def _document(verdict: "Assessment", cards: tuple[Card, ...]) -> dict[str, object]:
    device, gpu, choice = verdict.device, verdict.device.gpu, verdict.choice
    return {
        "target": str(gpu.target),
        "cards": cards_of(gpu.target, cards),
        "number": device.number,
        "hidden_by": device.hidden_by,
        "node": gpu.node,
        "address": gpu.address,
        "compute_units": gpu.compute_units,
        "selector": choice.selector if choice else None,
        "releases": choice.releases if choice else [],
        "served": verdict.served,
        "at_fault": verdict.at_fault,
        "override": verdict.override,
    }


def _print(diagnosis: "Diagnosis", glibc: str | None, cards: tuple[Card, ...]) -> None:
    devices = [verdict.device for verdict in diagnosis.verdicts]
    rows = [_row(verdict) for verdict in diagnosis.verdicts]
    if any(device.hidden_by for device in devices):
        for row, device in zip(rows, devices, strict=True):
            row["hidden by"] = device.hidden_by or "-"
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print()
    for target in dict.fromkeys(device.target for device in devices):
        if names := cards_of(target, cards):
            print(f"{target}: {', '.join(names)}")
    print(f"glibc: {glibc or 'none'}")
    if diagnosis.install and diagnosis.main and not diagnosis.main.served:
        print(f"\nTo install:\n  {diagnosis.install}")
    if diagnosis.install_for_all and not all(verdict.served for verdict in diagnosis.verdicts):
        print(f"\nFor every GPU in one larger environment:\n  {diagnosis.install_for_all}")
    print_findings(diagnosis.findings)
    print_verdict(diagnosis.findings)


def _row(verdict: "Assessment") -> dict[str, str]:
    device, gpu = verdict.device, verdict.device.gpu
    row = {
        "GPU": "-" if device.number is None else str(device.number),
        "target": str(gpu.target),
        "address": gpu.address or "-",
        "compute units": str(gpu.compute_units or "-"),
    }
    if verdict.served is None:
        return row | {"ROCm releases": " ".join(verdict.choice.releases) if verdict.choice else "-"}
    otherwise = f"with {verdict.override}" if verdict.override else "no"
    return row | {"served": "yes" if verdict.served else otherwise}


COMMANDS: Commands = {
    "doctor": doctor_command,
}
