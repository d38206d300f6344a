"""Whether each GPU is served, by packages to install or by an environment, and what to do next."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rocforge.catalog.targets import GpuTarget
from rocforge.verify.audit import Audit
from rocforge.verify.doctor import overrides
from rocforge.verify.doctor.advice import Choice, Packages
from rocforge.verify.doctor.devices import Device, how_to_show_only
from rocforge.verify.report import Finding

_WHY_HIDE = "HIP loads code for every GPU that it sees, so this one can make kernels fail"


@dataclass(frozen=True)
class Verdict:
    device: Device
    choice: Choice | None
    served: bool | None = None
    """By the environment, with the overrides now in force. None if no environment was given."""
    at_fault: tuple[str, ...] = ()
    override: str | None = None
    """Shell assignments that would make it work."""


def main_verdict(verdicts: Sequence[Verdict]) -> Verdict | None:
    """Pick the GPU to install for: the largest that can be served, and a visible one if any is."""
    visible = [verdict for verdict in verdicts if not verdict.device.hidden_by]
    return max(
        visible or verdicts,
        key=lambda verdict: (
            bool(verdict.choice or verdict.served),
            verdict.device.gpu.compute_units,
            verdict.device.target.version,
        ),
        default=None,
    )


class Judge:
    def __init__(
        self,
        devices: Sequence[Device],
        packages: Packages,
        environment: Mapping[str, str],
        has_numbered_overrides: bool,
    ) -> None:
        self._devices = devices
        self._packages = packages
        self._environment = environment
        self._numbered = has_numbered_overrides
        targets = dict.fromkeys(device.target for device in devices)
        self._choices = {target: self._choose(target) for target in targets}

    def by_packages(self, device: Device) -> Verdict:
        choice = self._choices[device.target]
        if choice is None or choice.target == device.target:
            return Verdict(device, choice)
        return Verdict(device, choice, override=self._setting(device, choice.target))

    def by_audit(self, device: Device, result: Audit) -> Verdict:
        required = [layer for layer in result.layers if layer.required]

        def lacking(target: GpuTarget) -> tuple[str, ...]:
            if self._has_xnack_on(device):
                target = replace(target, xnack=True)
            return tuple(str(layer.path) for layer in required if not layer.serves(target))

        substitute = overrides.substitute(device.target)
        is_posing = substitute is not None and self._posing_as(device) == substitute
        at_fault = lacking(substitute if substitute and is_posing else device.target)
        override = None
        if at_fault and is_posing and not lacking(device.target):
            override = self._setting(device, device.target)
        elif at_fault and substitute and not lacking(substitute):
            override = self._setting(device, substitute)
        served = bool(required) and not at_fault
        return Verdict(device, self._choices[device.target], served, at_fault, override)

    def findings(self, verdicts: Sequence[Verdict], main: Verdict) -> Iterator[Finding]:
        """Say what the main GPU needs, and how to keep the others out of its way."""
        alike = [v for v in verdicts if v.device.target == main.device.target]
        others = [v for v in verdicts if v not in alike and not v.device.hidden_by]
        kept = [v.device for v in verdicts if (v in alike or v.served) and not v.device.hidden_by]
        hide = f"{_WHY_HIDE}: {how_to_show_only(kept, self._environment)}."
        if main.served is None:
            yield from self._before_installing(main)
            for other in others if main.choice else ():
                fact = f"The packages for {main.device.target} have no {other.device.target} code."
                yield Finding("targets", "warning", other.device.name, f"{fact} {hide}")
            return
        for verdict in verdicts:
            if verdict.at_fault and (verdict is main or not verdict.device.hidden_by):
                remedy = hide + _how_to_use(verdict) if verdict in others else self._remedy(verdict)
                fact = f"{verdict.device.target} is not served by {', '.join(verdict.at_fault)}."
                yield Finding("targets", "error", verdict.device.name, f"{fact} {remedy}")

    def _before_installing(self, main: Verdict) -> Iterator[Finding]:
        device, choice = main.device, main.choice
        if choice is None:
            yield Finding("targets", "error", device.name, self._packages.why_not(device.target))
        elif main.override and self._posing_as(device) != choice.target:
            message = (
                f"There are no packages for {device.target}, but it runs {choice.target}'s code. "
                f"Install {choice.selector} and set {main.override}."
            )
            if f"{overrides.VARIABLE}_" in main.override:
                message += " The numbered variable needs ROCm 6.2 or later."
            yield Finding("targets", "warning", device.name, message)

    def _remedy(self, verdict: Verdict) -> str:
        device, choice = verdict.device, verdict.choice
        if verdict.override:
            return f"It can run the code that is there: set {verdict.override}."
        if self._has_xnack_on(device):
            return "HSA_XNACK=1 asks for code that was built with xnack+. Try without it."
        if choice is None:
            return self._packages.why_not(device.target)
        override = self.by_packages(device).override
        also = f", and set {override}" if override else ""
        return f"Install {choice.selector} in place of any other selector{also}."

    def _choose(self, target: GpuTarget) -> Choice | None:
        candidates = filter(None, (target, overrides.substitute(target)))
        return next(filter(None, map(self._packages.choose, candidates)), None)

    def _setting(self, device: Device, target: GpuTarget) -> str:
        return overrides.setting(device, target, self._devices, self._numbered)

    def _posing_as(self, device: Device) -> GpuTarget | None:
        override = overrides.in_force(device, self._environment, self._numbered)
        return override.target if override else None

    def _has_xnack_on(self, device: Device) -> bool:
        return self._environment.get("HSA_XNACK") == "1" and device.target.version[0] == 9


def _how_to_use(verdict: Verdict) -> str:
    """Tell how to use a GPU beside the main one, without advising a second selector."""
    if verdict.override:
        return f" To use it too, set {verdict.override}."
    if verdict.choice and verdict.choice.target == verdict.device.target:
        return f" To use it, make another environment with {verdict.choice.selector}."
    return ""
