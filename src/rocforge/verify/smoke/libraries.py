"""Checks for every package: its libraries load, from the prefix alone, with their GPU code."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.bundles import read_bundles, serves
from rocforge.elf.glibc import is_glibc
from rocforge.elf.linkage import is_elf
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke.environment import TestEnvironment

_LIBRARY = re.compile(r"lib/(rocforge/[^/]+/)?lib[^/]+\.so[.\d]*")
# Before 2.34 glibc's files carry its version, and at any time it may load these by itself.
_GLIBC_FILES = re.compile(r"(ld|lib\w+)-2\.\d+\.so|libnss_\w+\.so\.2")
# This one uses symbols that only the Python that imports it has.
_NEEDS_PYTHON = "libtorch_python.so"


def checks(room: TestEnvironment, targets: Sequence[GpuTarget]) -> Iterator[Outcome]:
    names = (
        name for package in room.packages.values() if package.is_ours for name in package.files
    )
    paths = [room.prefix / name for name in sorted(names) if _LIBRARY.fullmatch(name)]
    libraries = [path for path in paths if not path.is_symlink() and is_elf(path)]
    return of_files(room, libraries, targets)


def of_files(
    room: TestEnvironment,
    libraries: Sequence[Path],
    targets: Sequence[GpuTarget],
    from_outside: Sequence[str] = (),
) -> Iterator[Outcome]:
    if libraries:
        loadable = [path for path in libraries if path.name != _NEEDS_PYTHON]
        yield from load(room, loadable, from_outside)
    for target in targets:
        yield _gpu_code(libraries, target)


def load(
    room: TestEnvironment, libraries: Sequence[Path], from_outside: Sequence[str] = ()
) -> Iterator[Outcome]:
    """Each in a process of its own, where none can lean on what another has loaded.

    `from_outside` are the sonames that the system may provide, besides glibc's.
    """
    loader = room.compile(DATA / "recipes/rocm/load.c", "-ldl")
    for library in libraries:
        for path in map(Path, re.findall(r"^loaded (.+)", room.run(loader, library), re.MULTILINE)):
            of_glibc = is_glibc(path.name) or _GLIBC_FILES.fullmatch(path.name)
            may = of_glibc or path.name.startswith(tuple(from_outside))
            if not may and not path.resolve().is_relative_to(room.prefix.resolve()):
                yield Outcome("load", "failed", f"{library.name} loaded {path} from outside")
                return
    outside = ", ".join(["glibc", *from_outside])
    yield Outcome(
        "load", "passed", f"{len(libraries)} libraries with RTLD_NOW, only {outside} from outside"
    )


def _gpu_code(libraries: Sequence[Path], target: GpuTarget) -> Outcome:
    check, counts = f"code for {target}", []
    for library in libraries:
        if bundles := read_bundles(library):
            served = sum(serves(bundle.targets, target) for bundle in bundles)
            if served < len(bundles):
                detail = f"{library.name} has it in {served} of {len(bundles)} bundles"
                return Outcome(check, "failed", detail)
            counts.append(f"{served} of {library.name.partition('.')[0]}")
    if not counts:
        return Outcome(check, "failed", "no library has any GPU code")
    return Outcome(check, "passed", f"in all bundles: {', '.join(counts)}")
