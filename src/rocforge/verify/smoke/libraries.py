"""Checks for every package: its libraries load from the prefix alone, and their GPU code works."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import is_loaded_by_glibc
from rocforge.elf.linkage import is_elf
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import gpu_code, math_libraries
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device, on_gpus
from rocforge.verify.smoke.gpu_code import GpuCode

_LIBRARY = re.compile(r"lib/(rocforge/[^/]+/)?lib[^/]+\.so[.\d]*")
# This one uses symbols that only the Python that imports it has.
_NEEDS_PYTHON = "libtorch_python.so"

_GpuChecks = Callable[[GpuCode, Device], Iterator[Outcome]]


def checks(environment: TestEnvironment, targets: Sequence[GpuTarget]) -> Iterator[Outcome]:
    """Check the libraries of the conda packages that rocforge made."""
    gpu_checks = [gpu_code.loads, math_libraries.checks]
    return _checks(environment, packaged(environment), targets, (), gpu_checks)


def packaged(environment: TestEnvironment) -> list[Path]:
    """Return the libraries of the conda packages that rocforge made."""
    ours = (package for package in environment.packages.values() if package.is_ours)
    names = sorted(name for package in ours for name in package.files if _LIBRARY.fullmatch(name))
    paths = (environment.prefix / name for name in names)
    return [path for path in paths if not path.is_symlink() and is_elf(path)]


def of_files(
    environment: TestEnvironment,
    libraries: Sequence[Path],
    targets: Sequence[GpuTarget],
    from_outside: Sequence[str] = (),
) -> Iterator[Outcome]:
    """Check the libraries of an export, which has no headers to compile programs against."""
    return _checks(environment, libraries, targets, from_outside, [gpu_code.loads])


def load(
    environment: TestEnvironment, libraries: Sequence[Path], from_outside: Sequence[str] = ()
) -> Iterator[Outcome]:
    """Load each library in a process of its own, where none can lean on what another has loaded.

    `from_outside` are the sonames that the system may provide, besides glibc's.
    """
    libraries = [path for path in libraries if path.name != _NEEDS_PYTHON]
    loader = environment.compile(DATA / "recipes/rocm/load.c", "-ldl")
    for library in libraries:
        output = environment.run(loader, library)
        for path in map(Path, re.findall(r"^loaded (.+)", output, re.MULTILINE)):
            may = is_loaded_by_glibc(path.name) or path.name.startswith(tuple(from_outside))
            if not may and not path.resolve().is_relative_to(environment.prefix.resolve()):
                yield Outcome("load", "failed", f"{library.name} loaded {path} from outside")
                return
    outside = ", ".join(["glibc", *from_outside])
    yield Outcome(
        "load", "passed", f"{len(libraries)} libraries with RTLD_NOW, only {outside} from outside"
    )


def _checks(
    environment: TestEnvironment,
    libraries: Sequence[Path],
    targets: Sequence[GpuTarget],
    from_outside: Sequence[str],
    gpu_checks: Sequence[_GpuChecks],
) -> Iterator[Outcome]:
    if libraries:
        yield from load(environment, libraries, from_outside)
    code = GpuCode.of([path for path in libraries if path.name != _NEEDS_PYTHON])
    for target in targets:
        yield gpu_code.is_present(code, target)

    def on_device(device: Device) -> Iterator[Outcome]:
        for suite in gpu_checks:
            yield from suite(code, device)

    hip = next((path for path in libraries if path.name.startswith("libamdhip64")), None)
    if hip and targets:
        yield from on_gpus(environment, targets, "ROCm's libraries", on_device, hip)
