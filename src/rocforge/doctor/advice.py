"""Whether each GPU is served, by packages to install or by an environment, and what to do next."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from rocforge.catalog.cards import OVERRIDE_VARIABLE, code_for
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.variants import DEFAULT_GLIBC
from rocforge.doctor.environment import PYTORCH, Environment, reads_numbered_overrides
from rocforge.doctor.machine import (
    NumberedGpu,
    Version,
    dotted,
    how_to_show_only,
    numbers_in,
    override_in_force,
    override_setting,
)
from rocforge.output import Finding, and_more
from rocforge.resolve.identity import selector_package

if TYPE_CHECKING:
    from rocforge.catalog.model import Catalog

RELEASES_FILE = "releases.json"
"""Where the doctor's package has the `KnownRelease`s, since it cannot read the catalog."""
_WHY_HIDE = "HIP loads code for every GPU that it sees, so this one can make kernels fail"


@dataclass(frozen=True)
class Choice:
    """The packages that suit one GPU."""

    target: GpuTarget
    """Whose code they hold: the GPU's own, or its substitute's if only that is served."""
    selector: str
    releases: tuple[str, ...]
    package: str = PYTORCH

    @property
    def sets_override(self) -> bool:
        """Whether activating the environment makes ROCm take the GPU for `target`."""
        return self.selector != selector_of(self.target)

    @property
    def specs(self) -> tuple[str, str]:
        return self.package, self.selector


class Packages(Protocol):
    """Where the doctor looks for something to install."""

    @property
    def address(self) -> str:
        """What follows `conda install -c`."""

    def choose(self, gpu: GpuTarget) -> Choice | None:
        """Return the packages whose code runs on this GPU."""

    def why_not(self, target: GpuTarget) -> str:
        """Say why `choose` found nothing, and what to do next."""

    def command_for_all(self, choices: Sequence[Choice]) -> str | None:
        """Return a command that serves several targets in one environment, if there is one."""

    def findings(self, choice: Choice | None) -> Iterator[Finding]:
        """Tell what the user should know before installing `choice`."""


def selector_of(target: GpuTarget) -> str:
    return selector_package(target.processor)


def install_command(channel: str, *specs: str) -> str:
    return shlex.join(["conda", "install", "-c", channel, "-c", "conda-forge", *specs])


class KnownRelease(NamedTuple):
    name: str
    targets: Sequence[str]
    glibc: str
    """What its own libraries need."""


def releases_in(catalog: "Catalog") -> list[KnownRelease]:
    return [
        KnownRelease(
            release.version.release,
            [str(target) for target in release.targets],
            release.glibc or catalog.systems[release.os].glibc,
        )
        for release in catalog.releases
    ]


@dataclass(frozen=True)
class KnownReleases:
    """The packages that rocforge can build, whether or not anyone has built them."""

    releases: Sequence[KnownRelease]
    glibc: Version | None
    address: str = "CHANNEL"
    package: str = PYTORCH

    @classmethod
    def beside(
        cls,
        environment: Environment | None,
        releases: Sequence[KnownRelease],
        glibc: Version | None,
    ) -> Self:
        """Advise the product that an environment has, from the channel that it came from."""
        if not environment:
            return cls(releases, glibc)
        return cls(releases, glibc, environment.channel or cls.address, environment.product)

    def choose(self, gpu: GpuTarget) -> Choice | None:
        offered = (GpuTarget.parse(name) for release in self.releases for name in release.targets)
        if not (target := code_for(gpu, offered)):
            return None
        names = dict.fromkeys(release.name for release in self._serving(gpu))
        return Choice(target, selector_of(gpu), tuple(names), self.package)

    def why_not(self, target: GpuTarget) -> str:
        return (
            f"No known ROCm release serves {target}, and no override is safe for it. "
            "A newer rocforge may know of one."
        )

    def command_for_all(self, choices: Sequence[Choice]) -> str | None:
        if not set.intersection(*(set(choice.releases) for choice in choices)):
            return None
        # With no selector the widest set wins, once the solver is not told of the largest GPU.
        return f"CONDA_OVERRIDE_AMDGPU_ARCH= {install_command(self.address, self.package)}"

    def findings(self, choice: Choice | None) -> Iterator[Finding]:
        usual = numbers_in(DEFAULT_GLIBC)
        if not choice or not self.glibc or self.glibc >= usual:
            return
        older = [r for r in self._serving(choice.target) if numbers_in(r.glibc) <= self.glibc]
        names = ", ".join(dict.fromkeys(release.name for release in older))
        yield Finding(
            "glibc",
            "warning" if older else "error",
            "libc.so.6",
            f"Packages usually need glibc {dotted(usual)}, and this system has "
            f"{dotted(self.glibc)}, so conda says that nothing provides __glibc. Use a newer "
            f"system or a container of one{f', or packages of ROCm {names}' if older else ''}.",
        )

    def _serving(self, gpu: GpuTarget) -> list[KnownRelease]:
        """With its own code or its substitute's, as `plan` decides it."""
        return [each for each in self.releases if code_for(gpu, map(GpuTarget.parse, each.targets))]


@dataclass(frozen=True)
class Assessment:
    device: NumberedGpu
    choice: Choice | None
    served: bool | None = None
    """By the environment, with the overrides now in force. None if no environment was given."""
    at_fault: tuple[str, ...] = ()
    override: str | None = None
    """Shell assignments that would make it work."""


def main_verdict(verdicts: Sequence[Assessment]) -> Assessment | None:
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
        devices: Sequence[NumberedGpu],
        packages: Packages,
        variables: Mapping[str, str],
        environment: Environment | None,
    ) -> None:
        self._devices = devices
        self._packages = packages
        self._variables = variables
        self._environment = environment
        self._numbered = reads_numbered_overrides(environment)
        targets = dict.fromkeys(device.target for device in devices)
        self._choices = {target: packages.choose(target) for target in targets}

    def assess(self, device: NumberedGpu) -> Assessment:
        if self._environment:
            return self._by_environment(device, self._environment)
        return self._by_packages(device)

    def _by_packages(self, device: NumberedGpu) -> Assessment:
        choice = self._choices[device.target]
        if choice is None or choice.target == device.target:
            return Assessment(device, choice)
        return Assessment(device, choice, override=self._setting(device, choice.target))

    def _by_environment(self, device: NumberedGpu, environment: Environment) -> Assessment:
        def lacking(target: GpuTarget) -> tuple[str, ...]:
            if self._has_xnack_on(device):
                target = replace(target, xnack=True)
            return tuple(name for name, serves in environment.layers.items() if not serves(target))

        substitute = device.target.substitute
        is_posing = substitute is not None and self._posing_as(device) == substitute
        at_fault = lacking(substitute if substitute and is_posing else device.target)
        override = None
        if at_fault and is_posing and not lacking(device.target):
            override = self._setting(device, device.target)
        elif at_fault and substitute and not lacking(substitute):
            override = self._setting(device, substitute)
        served = bool(environment.layers) and not at_fault
        return Assessment(device, self._choices[device.target], served, at_fault, override)

    def findings(self, verdicts: Sequence[Assessment], main: Assessment) -> Iterator[Finding]:
        """Say what the main GPU needs, and how to keep the others out of its way."""
        alike = [v for v in verdicts if v.device.target == main.device.target]
        others = [v for v in verdicts if v not in alike and not v.device.hidden_by]
        kept = [v.device for v in verdicts if (v in alike or v.served) and not v.device.hidden_by]
        hide = f"{_WHY_HIDE}: {how_to_show_only(kept, self._variables)}."
        if main.served is None:
            yield from self._before_installing(main)
            if not main.choice:
                return
            for other in others:
                if main.choice.sets_override and code_for(
                    other.device.target, [main.choice.target]
                ):
                    continue
                fact = f"The packages for {main.device.target} have no {other.device.target} code."
                yield Finding("targets", "warning", other.device.name, f"{fact} {hide}")
            return
        for verdict in verdicts:
            if verdict.at_fault and (verdict is main or not verdict.device.hidden_by):
                remedy = hide + _how_to_use(verdict) if verdict in others else self._remedy(verdict)
                fact = f"{verdict.device.target} is not served by {and_more(verdict.at_fault)}."
                yield Finding("targets", "error", verdict.device.name, f"{fact} {remedy}")

    def _before_installing(self, main: Assessment) -> Iterator[Finding]:
        device, choice = main.device, main.choice
        if choice is None:
            yield Finding("targets", "error", device.name, self._packages.why_not(device.target))
        elif choice.sets_override and not self._all_can_pose_as(choice.target):
            message = (
                f"{choice.selector} makes ROCm take every GPU for a {choice.target}, which the "
                f"others here are not. Hide them, or install {selector_of(choice.target)} instead "
                f"and set {main.override}."
            )
            yield Finding("targets", "warning", device.name, message)
        elif (
            main.override and not choice.sets_override and self._posing_as(device) != choice.target
        ):
            message = (
                f"The channel has no {selector_of(device.target)}, but this GPU runs "
                f"{choice.target}'s code. Install {choice.selector} and set {main.override}."
            )
            if f"{OVERRIDE_VARIABLE}_" in main.override:
                message += " The numbered variable needs ROCm 6.2 or later."
            yield Finding("targets", "warning", device.name, message)

    def _all_can_pose_as(self, target: GpuTarget) -> bool:
        visible = (device for device in self._devices if not device.hidden_by)
        return all(code_for(device.target, [target]) for device in visible)

    def _remedy(self, verdict: Assessment) -> str:
        device, choice = verdict.device, verdict.choice
        if verdict.override and choice and choice.sets_override:
            return (
                f"It can run the code that is there: install {choice.selector} and activate the "
                f"environment, or set {verdict.override}."
            )
        if verdict.override:
            return f"It can run the code that is there: set {verdict.override}."
        if self._has_xnack_on(device):
            return "HSA_XNACK=1 asks for code that was built with xnack+. Try without it."
        if choice is None:
            return self._packages.why_not(device.target)
        override = self._by_packages(device).override
        also = f", and set {override}" if override and not choice.sets_override else ""
        # conda refuses a selector while one for another GPU is installed.
        if self._environment and (others := self._environment.selectors):
            removal = shlex.join(["conda", "remove", "--force", *others])
            return f"Run `{removal}`, then install {choice.selector}{also}."
        return f"Install {choice.selector}{also}."

    def _setting(self, device: NumberedGpu, target: GpuTarget) -> str:
        return override_setting(device, target, self._devices, self._numbered)

    def _posing_as(self, device: NumberedGpu) -> GpuTarget | None:
        override = override_in_force(device, self._variables, self._numbered)
        return override.target if override else None

    def _has_xnack_on(self, device: NumberedGpu) -> bool:
        return self._variables.get("HSA_XNACK") == "1" and device.target.version[0] == 9


def _how_to_use(verdict: Assessment) -> str:
    """Tell how to use a GPU beside the main one, without advising a second selector."""
    if verdict.override:
        return f" To use it too, set {verdict.override}."
    if verdict.choice and verdict.choice.target == verdict.device.target:
        return f" To use it, make another environment with {verdict.choice.selector}."
    return ""
