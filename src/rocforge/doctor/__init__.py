"""This machine's GPUs, what to install for them, and why an environment fails on them.

All but audited.py and channel.py are also the package rocforge-doctor, which has only Python. So
they, and what they import, may use nothing but the standard library.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.cards import Card, parse_arch
from rocforge.catalog.targets import GpuTarget
from rocforge.doctor.advice import Assessment, Judge, Packages, install_command, main_verdict
from rocforge.doctor.environment import Environment, reads_numbered_overrides
from rocforge.doctor.machine import (
    Machine,
    NumberedGpu,
    Version,
    driver_findings,
    find_devices,
    named_device,
    override_findings,
    permission_findings,
    visibility_findings,
    wsl_finding,
)
from rocforge.doctor.variables import variable_findings
from rocforge.errors import InputError
from rocforge.output import Finding
from rocforge.system.gpus import machine_gpus


@dataclass(frozen=True)
class Diagnosis:
    glibc: Version | None
    prefix: Path | None
    """The environment that was examined."""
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


def existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"{path} is not a folder.", "Check the path.")
    return path


def named_gpu(text: str, cards: Sequence[Card]) -> GpuTarget:
    first, *others = parse_arch(text, cards, known=None)
    if others:
        raise InputError("The doctor's --arch takes one GPU.", "Run it once for each.")
    return GpuTarget(first.processor)


def diagnose(
    machine: Machine,
    packages: Packages,
    environment: Environment | None = None,
    gpu: GpuTarget | None = None,
) -> Diagnosis:
    """Examine the machine's GPUs, or else `gpu`, and the environment if there is one."""
    if gpu:
        devices = [named_device(gpu)]
        findings = [wsl_finding(machine, is_gpu_named=True)] if machine.is_wsl else []
    else:
        devices = find_devices(machine, machine_gpus(machine.sysfs))
        findings = list(_machine_findings(machine, devices, environment))
    if machine.glibc is None:
        message = "This system has no glibc, so no ROCm binary loads. Use a container that has."
        findings.append(Finding("glibc", "error", "libc.so.6", message))

    judge = Judge(devices, packages, machine.environment, environment)
    verdicts = [judge.assess(device) for device in devices]
    main = main_verdict(verdicts)
    choice = main.choice if main else None
    for_all = _command_for_all(verdicts, main, packages) if main else None
    if environment:
        findings += environment.findings(machine)
    findings += variable_findings(machine.environment, environment)
    if not (main and main.served):
        findings += packages.findings(choice)
    if main:
        findings += judge.findings(verdicts, main)
    return Diagnosis(
        glibc=machine.glibc,
        prefix=environment.prefix if environment else None,
        verdicts=tuple(verdicts),
        main=main,
        install=install_command(packages.address, *choice.specs) if choice else None,
        install_for_all=for_all,
        findings=tuple(sorted(findings, key=lambda finding: finding.severity)),
    )


def _machine_findings(
    machine: Machine, devices: Sequence[NumberedGpu], environment: Environment | None
) -> Iterator[Finding]:
    gpus = [device.gpu for device in devices]
    yield from driver_findings(machine, gpus)
    yield from permission_findings(machine, gpus)
    yield from visibility_findings(devices, machine.environment)
    numbered = reads_numbered_overrides(environment)
    yield from override_findings(devices, machine.environment, numbered)


def _command_for_all(
    verdicts: Sequence[Assessment], main: Assessment, packages: Packages
) -> str | None:
    """There is one only if the visible GPUs differ, and each has packages of its own."""
    visible = {v.device.target: v.choice for v in (main, *verdicts) if not v.device.hidden_by}
    choices = [choice for target, choice in visible.items() if choice and choice.target == target]
    return packages.command_for_all(choices) if len(choices) == len(visible) > 1 else None
