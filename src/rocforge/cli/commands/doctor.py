"""rocforge doctor"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.cli.findings import print_findings, print_verdict
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import CheckFailedError

if TYPE_CHECKING:
    from rocforge.verify.doctor import Diagnosis
    from rocforge.verify.doctor.verdicts import Verdict


def command(
    sysfs: Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is.")] = Path("/sys"),
    prefix: Annotated[
        Path | None, typer.Option(metavar="ENV", help="An environment to check against the GPUs.")
    ] = None,
    channel: Annotated[str, typer.Option(help="The channel to name in the command.")] = "CHANNEL",
    json: JsonFlag = False,
) -> None:
    """List this machine's GPUs, say what to install for them, and find why it fails."""
    from rocforge.verify.doctor import diagnose
    from rocforge.verify.doctor.machine import Machine

    machine = Machine(sysfs)
    diagnosis = diagnose(machine, channel, prefix)
    glibc = ".".join(map(str, machine.glibc)) if machine.glibc else None
    if json:
        print_json(
            {
                "passed": diagnosis.passed,
                "gpus": [_document(verdict) for verdict in diagnosis.verdicts],
                "glibc": glibc,
                "install": diagnosis.install,
                "install_for_all": diagnosis.install_for_all,
                "findings": [asdict(finding) for finding in diagnosis.findings],
            }
        )
    else:
        _print(diagnosis, glibc)
    if not diagnosis.passed:
        raise typer.Exit(CheckFailedError.exit_code)


def _document(verdict: "Verdict") -> dict[str, object]:
    gpu, choice = verdict.gpu, verdict.choice
    return {
        "target": str(gpu.target),
        "node": gpu.node,
        "address": gpu.address,
        "compute_units": gpu.compute_units,
        "selector": choice.selector if choice else None,
        "releases": choice.versions if choice else [],
        "served": verdict.served,
        "at_fault": verdict.at_fault,
        "override": verdict.override,
    }


def _print(diagnosis: "Diagnosis", glibc: str | None) -> None:
    rows = [_row(number, verdict) for number, verdict in enumerate(diagnosis.verdicts)]
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print()
    print(f"glibc: {glibc or 'none'}")
    if diagnosis.install and not all(verdict.served for verdict in diagnosis.verdicts):
        print(f"\nTo install:\n  {diagnosis.install}")
        if diagnosis.install_for_all:
            print(f"Or, for every GPU in one larger environment:\n  {diagnosis.install_for_all}")
    print_findings(diagnosis.findings)
    print_verdict(diagnosis.findings)


def _row(number: int, verdict: "Verdict") -> dict[str, str]:
    gpu = verdict.gpu
    row = {
        "GPU": str(number),
        "target": str(gpu.target),
        "address": gpu.address,
        "compute units": str(gpu.compute_units),
    }
    if verdict.served is None:
        return row | {"ROCm releases": " ".join(verdict.choice.versions) if verdict.choice else "-"}
    otherwise = f"with {verdict.override}" if verdict.override else "no"
    return row | {"served": "yes" if verdict.served else otherwise}
