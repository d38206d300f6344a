"""Whether each GPU is served: by some release, or by a given environment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import dotted
from rocforge.system.gpus import Gpu
from rocforge.verify.audit import Audit
from rocforge.verify.doctor import advice, overrides
from rocforge.verify.doctor.advice import Choice
from rocforge.verify.doctor.machine import Machine
from rocforge.verify.report import Finding


@dataclass(frozen=True)
class Verdict:
    gpu: Gpu
    choice: Choice | None
    served: bool | None = None
    """By the environment, with the overrides now in force. None if none was given."""
    at_fault: tuple[str, ...] = ()
    override: str | None = None
    """Shell assignments that would make it work."""


def by_the_table(gpu: Gpu, gpus: Sequence[Gpu]) -> Verdict:
    choice = advice.choose(gpu)
    if choice is None or choice.target == gpu.target:
        return Verdict(gpu, choice)
    return Verdict(gpu, choice, override=overrides.setting(gpu, choice.target, gpus, True))


def by_the_audit(
    gpu: Gpu, gpus: Sequence[Gpu], result: Audit, machine: Machine, per_device: bool
) -> Verdict:
    required = [layer for layer in result.layers if layer.required]

    def lacking(target: GpuTarget) -> tuple[str, ...]:
        return tuple(str(layer.path) for layer in required if not layer.serves(target))

    _, posing_as = overrides.in_force(gpu, machine.environment, per_device) or (None, None)
    stand_in = overrides.stand_in(gpu)
    at_fault = lacking(stand_in if stand_in and posing_as == stand_in else gpu.target)
    override = None
    if at_fault and stand_in and not lacking(stand_in):
        override = overrides.setting(gpu, stand_in, gpus, per_device)
    return Verdict(gpu, advice.choose(gpu), bool(required) and not at_fault, at_fault, override)


def table_findings(verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    any_served = any(verdict.choice for verdict in verdicts)
    for verdict in verdicts:
        gpu = verdict.gpu
        if verdict.choice is None:
            message = (
                f"No known ROCm release serves {gpu.target}, and no override is safe for it. "
                "A newer rocforge may know of one."
            )
            yield Finding("targets", "warning" if any_served else "error", gpu.address, message)
        elif verdict.override:
            message = (
                f"No known ROCm release serves {gpu.target}, but it runs {verdict.choice.target}'s "
                f"code. Install {verdict.choice.selector} and set {verdict.override}."
            )
            if f"{overrides.VARIABLE}_" in verdict.override:
                message += " The numbered variable needs ROCm 6.2 or later."
            yield Finding("targets", "warning", gpu.address, message)


def environment_findings(
    verdicts: Sequence[Verdict], result: Audit, machine: Machine, prefix: Path
) -> Iterator[Finding]:
    gpus = [verdict.gpu for verdict in verdicts]
    # Whether the layers agree on GPUs that this machine lacks is beside the point.
    unreadable = {str(layer.path) for layer in result.layers if layer.unreadable}
    yield from (f for f in result.findings if f.check != "targets" or f.file in unreadable)
    if not any(layer.required for layer in result.layers):
        message = "There is no ROCm GPU code here. A PyTorch in it is a CPU or CUDA build."
        yield Finding("targets", "error", str(prefix), message)
    if machine.glibc and result.glibc and result.glibc[:2] > machine.glibc:
        yield Finding(
            "glibc",
            "error",
            str(prefix),
            f"It needs glibc {dotted(result.glibc)}, and this system has {dotted(machine.glibc)}. "
            "Use a newer system, a container of one, or packages built on an older one.",
        )
    for verdict in verdicts:
        if verdict.at_fault and not overrides.is_hidden(verdict.gpu, gpus, machine.environment):
            message = f"{verdict.gpu.target} is not served by {', '.join(verdict.at_fault)}."
            yield Finding("targets", "error", verdict.gpu.address, f"{message} {_remedy(verdict)}")


def _remedy(verdict: Verdict) -> str:
    if verdict.override:
        return f"It can run the code that is there: set {verdict.override}."
    if verdict.choice:
        return f"Install {verdict.choice.selector}, or hide it with ROCR_VISIBLE_DEVICES."
    return "No known release serves it. Hide it with ROCR_VISIBLE_DEVICES if you have another."
