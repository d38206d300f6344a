"""This machine's GPUs, what to install for them, and why an environment fails on them."""

from dataclasses import dataclass
from pathlib import Path

from rocforge.errors import InputError
from rocforge.system.gpus import machine_gpus
from rocforge.verify.audit import audit
from rocforge.verify.doctor import advice, overrides
from rocforge.verify.doctor.machine import Machine, driver_findings, permission_findings
from rocforge.verify.doctor.verdicts import (
    Verdict,
    by_the_audit,
    by_the_table,
    environment_findings,
    table_findings,
)
from rocforge.verify.report import Finding


@dataclass(frozen=True)
class Diagnosis:
    verdicts: tuple[Verdict, ...]
    install: str | None
    """For the GPU with the most compute units, among those that a release serves."""
    install_for_all: str | None
    """Where the GPUs differ."""
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def diagnose(machine: Machine, channel: str, prefix: Path | None = None) -> Diagnosis:
    for folder in filter(None, (machine.sysfs, prefix)):
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder.", "Check the path.")
    gpus = machine_gpus(machine.sysfs)
    findings = [*driver_findings(machine, gpus), *permission_findings(machine, gpus)]
    findings += overrides.findings(gpus, machine.environment)
    if prefix is None:
        verdicts = [by_the_table(gpu, gpus) for gpu in gpus]
        findings += table_findings(verdicts)
    else:
        result = audit([prefix], thorough=False)
        per_device = overrides.has_per_device_override(prefix)
        verdicts = [by_the_audit(gpu, gpus, result, machine, per_device) for gpu in gpus]
        findings += environment_findings(verdicts, result, machine, prefix)

    by_size = sorted(verdicts, key=lambda item: (item.gpu.compute_units, item.gpu.target.version))
    choices = [verdict.choice for verdict in reversed(by_size) if verdict.choice]
    if machine.glibc is None:
        message = "This system has no glibc, so no ROCm binary loads. Use a container that has."
        findings.append(Finding("glibc", "error", "libc.so.6", message))
    elif choices and prefix is None:
        findings += advice.glibc_findings(machine.glibc, choices[0].releases)
    differ = len({choice.target for choice in choices}) > 1
    return Diagnosis(
        verdicts=tuple(verdicts),
        install=advice.install_command(channel, choices[0].selector) if choices else None,
        install_for_all=advice.install_command(channel, None) if differ else None,
        findings=tuple(sorted(findings, key=lambda finding: finding.severity)),
    )
