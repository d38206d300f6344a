"""This machine's GPUs, what to install for them, and why an environment fails on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.doctor.advice import Assessment, Judge, Packages, install_command, main_verdict
from rocforge.doctor.environment import environment_findings, has_numbered_overrides
from rocforge.doctor.machine import (
    Machine,
    NumberedGpu,
    driver_findings,
    find_devices,
    named_device,
    override_findings,
    permission_findings,
    visibility_findings,
    wsl_finding,
)
from rocforge.errors import InputError
from rocforge.output import Finding
from rocforge.system.gpus import machine_gpus
from rocforge.verify.audit import audit


@dataclass(frozen=True)
class Diagnosis:
    verdicts: tuple[Assessment, ...]
    main: Assessment | None
    """The one that `install` is for."""
    install: str | None
    install_for_all: str | None
    """For one environment that serves all the visible GPUs, where they differ."""
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def diagnose(
    machine: Machine,
    packages: Packages,
    prefix: Path | None = None,
    named_gpu: GpuTarget | None = None,
) -> Diagnosis:
    """Examine the machine's GPUs, or else `named_gpu`, and the environment at `prefix` if given."""
    for folder in filter(None, (machine.sysfs, prefix)):
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.", "Check the path.")
    result = audit([prefix], thorough=False) if prefix else None
    numbered = result is None or has_numbered_overrides(result)
    if named_gpu:
        devices = [named_device(named_gpu)]
        findings = [wsl_finding(machine, is_gpu_named=True)] if machine.is_wsl else []
    else:
        devices = find_devices(machine, machine_gpus(machine.sysfs))
        findings = list(_machine_findings(machine, devices, numbered))
    if machine.glibc is None:
        message = "This system has no glibc, so no ROCm binary loads. Use a container that has."
        findings.append(Finding("glibc", "error", "libc.so.6", message))

    judge = Judge(devices, packages, machine.environment, numbered)
    verdicts = [judge.by_audit(d, result) if result else judge.by_packages(d) for d in devices]
    main = main_verdict(verdicts)
    choice = main.choice if main else None
    for_all = _command_for_all(verdicts, main, packages) if main else None
    if result and prefix:
        findings += environment_findings(result, machine, prefix)
    if not (main and main.served):
        findings += packages.findings(choice)
    if main:
        findings += judge.findings(verdicts, main)
    return Diagnosis(
        verdicts=tuple(verdicts),
        main=main,
        install=install_command(packages.address, *choice.specs) if choice else None,
        install_for_all=for_all,
        findings=tuple(sorted(findings, key=lambda finding: finding.severity)),
    )


def _machine_findings(
    machine: Machine, devices: Sequence[NumberedGpu], has_numbered_overrides: bool
) -> Iterator[Finding]:
    gpus = [device.gpu for device in devices]
    yield from driver_findings(machine, gpus)
    yield from permission_findings(machine, gpus)
    yield from visibility_findings(devices, machine.environment)
    yield from override_findings(devices, machine.environment, has_numbered_overrides)


def _command_for_all(
    verdicts: Sequence[Assessment], main: Assessment, packages: Packages
) -> str | None:
    """There is one only if the visible GPUs differ, and each has packages of its own."""
    visible = {v.device.target: v.choice for v in (main, *verdicts) if not v.device.hidden_by}
    choices = [choice for target, choice in visible.items() if choice and choice.target == target]
    return packages.command_for_all(choices) if len(choices) == len(visible) > 1 else None
