"""A diagnosis on one screen, or as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from rocforge.catalog.cards import Card, cards_of
from rocforge.doctor import Diagnosis
from rocforge.doctor.advice import Assessment
from rocforge.doctor.machine import dotted
from rocforge.output import Finding, print_json, print_lines, print_table, print_verdict


def print_diagnosis(diagnosis: Diagnosis, cards: Sequence[Card], *, as_json: bool) -> None:
    glibc = dotted(diagnosis.glibc) if diagnosis.glibc else None
    if as_json:
        print_json(
            {
                "passed": diagnosis.passed,
                "gpus": [_document(verdict, cards) for verdict in diagnosis.verdicts],
                "glibc": glibc,
                "prefix": diagnosis.prefix and str(diagnosis.prefix),
                "install": diagnosis.install,
                "install_for_all": diagnosis.install_for_all,
                "findings": [asdict(finding) for finding in diagnosis.findings],
            }
        )
        return
    _print_gpus(diagnosis.verdicts, cards)
    print(f"glibc: {glibc or 'none'}")
    if diagnosis.prefix:
        print_lines([f"environment: {diagnosis.prefix}"])
    if diagnosis.install and diagnosis.main and not diagnosis.main.served:
        print_lines(["", "To install:", f"  {diagnosis.install}"])
    if diagnosis.install_for_all and not all(verdict.served for verdict in diagnosis.verdicts):
        title = "For every GPU in one larger environment:"
        print_lines(["", title, f"  {diagnosis.install_for_all}"])
    # A node's eight GPUs have one fault, not eight.
    files: dict[Finding, list[str]] = defaultdict(list)
    for finding in diagnosis.findings:
        files[replace(finding, file="")].append(finding.file)
    for finding, names in files.items():
        print_lines(finding.lines(names))
    print_verdict(list(files))


def _print_gpus(verdicts: Sequence[Assessment], cards: Sequence[Card]) -> None:
    devices = [verdict.device for verdict in verdicts]
    rows = [_row(verdict) for verdict in verdicts]
    if any(device.hidden_by for device in devices):
        for row, device in zip(rows, devices, strict=True):
            row["hidden by"] = device.hidden_by or "-"
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print()
    for target in dict.fromkeys(device.target for device in devices):
        if names := cards_of(target, cards):
            print(f"{target}: {', '.join(names)}")


def _row(verdict: Assessment) -> dict[str, str]:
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


def _document(verdict: Assessment, cards: Sequence[Card]) -> dict[str, object]:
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
