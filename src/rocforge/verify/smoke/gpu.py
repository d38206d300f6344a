"""The GPUs at hand, and how a program that ran on one of them is judged.

A product's checks call `on_gpus` with a function that takes a `Device` and yields outcomes, most of
them from `Device.check`. docs/testing.md describes the three kinds of GPU.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from threading import Lock

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import InputError
from rocforge.settings import DATA
from rocforge.verify.report import Outcome, RanOn
from rocforge.verify.smoke import dry_run
from rocforge.verify.smoke.environment import (
    DryRun,
    ProgramFailedError,
    TestEnvironment,
    preloading,
)

PROGRAMS = DATA / "recipes/gpu-checks"

_SECONDS_TO_START = 120
_SECONDS_ALLOWED: Mapping[RanOn, int] = {"dry-run": 1200, "gpu": 1200, "emulator": 3600}
_NAME_SHOWN = 48
# Several sets of packages are tested at once, and one check can need most of a GPU's memory.
_REAL_GPU = Lock()


@dataclass(frozen=True)
class Dispatch:
    """One launch of a kernel."""

    kernel: str
    """Its symbol, which is mangled if it was written in C++."""
    workgroup: tuple[int, int, int]


@dataclass(frozen=True)
class Launches:
    dispatches: list[Dispatch] = field(default_factory=list)
    """The launches that reached the GPU. Only the dry-run GPU tells of them."""
    refusals: list[str] = field(default_factory=list)
    """The launches that HIP refused, each with its kernel, its sizes and HIP's status."""


@dataclass(frozen=True)
class Trace:
    """What a program did on a GPU."""

    output: str
    error: str | None
    """Why the program failed, if it did. It then has no output."""
    cases: Mapping[str, Launches]
    """A program begins a case by adding the line "case NAME" to the file $ROCFORGE_LAUNCH_LOG.

    What it launches before the first is under the empty name.
    """

    @property
    def dispatches(self) -> list[Dispatch]:
        return [dispatch for case in self.cases.values() for dispatch in case.dispatches]

    @property
    def fault(self) -> str | None:
        """A refusal comes before the program's own error, which is apt to follow from it."""
        refusals = [refusal for case in self.cases.values() for refusal in case.refusals]
        if not refusals:
            return self.error
        others = f", and {len(refusals) - 1} more" if len(refusals) > 1 else ""
        return f"HIP refused to launch {refusals[0]}{others}"


@dataclass(frozen=True)
class Device:
    """A GPU that programs see as HIP's device 0: the dry-run GPU, an emulated one or a real one."""

    environment: TestEnvironment
    kind: RanOn
    target: GpuTarget
    variables: Mapping[str, str]
    hip: Path
    """HIP's library, or one that links it."""

    @property
    def executes(self) -> bool:
        return self.kind != "dry-run"

    def compile(self, source: Path, *flags: str, compiler: str = "gcc") -> Path:
        """Compile a program that may include recipes/gpu-checks/check.h."""
        headers = sorted(PROGRAMS.glob("*.h"))
        return self.environment.compile(source, *flags, "-lm", compiler=compiler, beside=headers)

    def trace(
        self, *argv: str | Path, env: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> Trace:
        """Run a program, and return what it did, however it ended."""
        log = self.environment.folder / "launches.log"
        log.write_text("")
        logs = {"ROCFORGE_LAUNCH_LOG": str(log), "ROCFORGE_DRY_RUN_LOG": str(log)}
        try:
            with _REAL_GPU if self.kind == "gpu" else nullcontext():
                output = self.environment.run(
                    *argv,
                    env={**self.variables, **logs, **(env or {})},
                    launched=self.executes,
                    own_gpus=self.kind == "gpu",
                    seconds=seconds or _SECONDS_ALLOWED[self.kind],
                )
        except ProgramFailedError as error:
            return Trace("", error.cause, _read_cases(log))
        return Trace(output, None, _read_cases(log))

    def run(
        self, *argv: str | Path, env: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> str:
        """Return a program's output. A failure, hang or refused launch is a ProgramFailedError."""
        trace = self.trace(*argv, env=env, seconds=seconds)
        if trace.fault:
            raise ProgramFailedError(trace.fault)
        return trace.output

    def check(
        self,
        name: str,
        *argv: str | Path,
        kernels: Sequence[str],
        tolerance: float,
        wavefronts_for: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Run a program, and judge it. It must succeed, and HIP must accept all of its launches.

        On the dry-run GPU each regular expression in `kernels` must match a dispatched kernel,
        whose workgroups must be as wide as the fewest wavefronts that hold `wavefronts_for`
        threads, if that is given. On the others the program must print "difference X" at least
        once, and never with X above `tolerance`.
        """
        trace = self.trace(*argv, env=env)
        if trace.fault:
            return self.outcome(name, False, trace.fault)
        if self.executes:
            return self.outcome(name, *judge_numbers(trace.output, tolerance, "the CPU"))
        wavefront = dry_run.wavefront_size(self.target)
        width = math.ceil(wavefronts_for / wavefront) * wavefront if wavefronts_for else None
        return self.outcome(name, *_judge_dispatches(trace.dispatches, kernels, width))

    def outcome(self, name: str, passed: bool, detail: str) -> Outcome:
        return Outcome(name, "passed" if passed else "failed", detail, self.kind, str(self.target))

    def skipped(self, name: str, reason: str) -> Outcome:
        return Outcome(name, "skipped", reason, self.kind, str(self.target))


def on_gpus(
    environment: TestEnvironment,
    targets: Sequence[GpuTarget],
    subject: str,
    checks: Callable[[Device], Iterable[Outcome]],
    links_hip: Path | None = None,
) -> Iterator[Outcome]:
    """Run `checks` on each GPU at hand, and say under `subject`'s name which were not to be had.

    If HIP is not in the prefix's lib/, it is reached through the library `links_hip`.
    """
    hip = environment.prefix / "lib/libamdhip64.so"
    if links_hip and not hip.exists():
        hip = links_hip
    found = []
    if environment.dry_run is not DryRun.OFF:
        found += [_dry_run_gpu(environment, hip, target) for target in targets]
    found.append(_executing_gpu(environment, hip, tuple(targets)))
    for device in found:
        if isinstance(device, Outcome):
            yield replace(device, check=f"{subject} {device.check}")
            continue
        try:
            yield from checks(device)
        except ProgramFailedError as error:
            yield device.outcome(subject, False, error.cause)


def choose_gpu(seen: Sequence[str], targets: Sequence[GpuTarget]) -> int | None:
    """Return the number of the first GPU that the packages serve."""
    for number, name in enumerate(seen):
        with suppress(InputError):
            if any(target.may_run_on(GpuTarget.parse(name)) for target in targets):
                return number
    return None


@cache
def _dry_run_gpu(environment: TestEnvironment, hip: Path, target: GpuTarget) -> Device | Outcome:
    try:
        variables = _watched(environment, dry_run.variables_for(environment, target))
        device = Device(environment, "dry-run", target, variables, hip)
        seen = _gpus_in(device.run(_lister(environment), hip, "start", seconds=_SECONDS_TO_START))
        if choose_gpu(seen, [target]) == 0:
            return device
        reason = f"HIP takes it for {', '.join(seen)}"
    except ProgramFailedError as error:
        reason = error.cause
    return Outcome(
        "on the dry-run GPU",
        "failed" if environment.dry_run is DryRun.REQUIRED else "not run",
        f"the dry-run GPU cannot start with this ROCm: {reason}",
        "dry-run",
        str(target),
    )


@cache
def _executing_gpu(
    environment: TestEnvironment, hip: Path, targets: tuple[GpuTarget, ...]
) -> Device | Outcome:
    """Find the emulator's GPU if there is an emulator, and otherwise a real one."""
    emulator, lister = environment.emulator, _lister(environment)
    kind: RanOn = "emulator" if emulator else "gpu"
    check = "on the emulator" if emulator else "on a GPU"
    variables = preloading(emulator.library, emulator.variables) if emulator else {}
    try:
        seen = _gpus_in(environment.run(lister, hip, env=variables, own_gpus=not emulator))
    except ProgramFailedError as error:
        if not emulator:
            raise
        environment.run(lister, hip)  # If this fails too, the packages are at fault.
        return Outcome(check, "failed", f"the emulator cannot start: {error.cause}", kind)
    number = choose_gpu(seen, targets)
    if number is None:
        reason = f"built for other GPUs than {', '.join(seen)}" if seen else "HIP sees no GPU here"
        # Whoever brings an emulator or a launcher wants numbers, so getting none is a failure.
        is_wanted = emulator or environment.launcher
        return Outcome(check, "failed" if is_wanted else "skipped", reason, kind)
    # HIP loads code for every GPU that it sees, so those that are not served must be hidden.
    visible = (variables if emulator else os.environ).get("HIP_VISIBLE_DEVICES")
    variables["HIP_VISIBLE_DEVICES"] = visible.split(",")[number] if visible else str(number)
    target = GpuTarget.parse(seen[number])
    return Device(environment, kind, target, _watched(environment, variables), hip)


def _watched(environment: TestEnvironment, variables: Mapping[str, str]) -> dict[str, str]:
    """Add the library that logs the launches which HIP refuses."""
    library = environment.compile(
        PROGRAMS / "launches.c", "-shared", "-fPIC", "-ldl", output="preloaded/liblaunches.so"
    )
    return preloading(library, variables)


def _read_cases(log: Path) -> dict[str, Launches]:
    current = Launches()
    cases = {"": current}
    for line in log.read_text(errors="replace").splitlines():
        match line.split():
            case ["case", *_]:
                current = cases.setdefault(line.removeprefix("case "), Launches())
            case ["refused", *_]:
                current.refusals.append(line.removeprefix("refused "))
            case ["dispatch", x, y, z, kernel]:
                current.dispatches.append(Dispatch(kernel, (int(x), int(y), int(z))))
    return cases


def _lister(environment: TestEnvironment) -> Path:
    return environment.compile(PROGRAMS / "devices.c", "-ldl", beside=[PROGRAMS / "hip_by_name.h"])


def _gpus_in(output: str) -> list[str]:
    return re.findall(r"^gpu (\S+)$", output, re.MULTILINE)


def judge_numbers(output: str, tolerance: float, reference: str) -> tuple[bool, str]:
    """Say whether each "difference X" that a program printed is allowed, and describe the worst."""
    lines = re.findall(r"^difference (\S+)(.*)$", output, re.MULTILINE)
    if not lines:
        return False, "the program compared no numbers"
    differences = [(float(number), work.rstrip()) for number, work in lines]
    worst, work = max(differences, key=lambda pair: (math.isnan(pair[0]), pair[0]))
    detail = f"differs from {reference} by {worst:.1e}{work}; {tolerance:.0e} is allowed"
    return worst <= tolerance, detail


def _judge_dispatches(
    dispatches: Sequence[Dispatch], kernels: Sequence[str], width: int | None
) -> tuple[bool, str]:
    if not kernels:
        raise ValueError("A check on the dry-run GPU must expect a kernel.")
    launched = []
    for pattern in kernels:
        matching = [dispatch for dispatch in dispatches if re.search(pattern, dispatch.kernel)]
        if not matching:
            return False, f"none of {len(dispatches)} dispatches is of a kernel like {pattern}"
        name = matching[0].kernel[:_NAME_SHOWN]
        if width and (wrong := {dispatch.workgroup[0] for dispatch in matching} - {width}):
            return (
                False,
                f"{name} was launched {min(wrong)} wide, where its wavefronts make {width}",
            )
        launched.append(name)
    return True, f"launched {', '.join(launched)}" + (f", {width} wide" if width else "")
