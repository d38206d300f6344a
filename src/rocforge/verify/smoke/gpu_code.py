"""Checks that all of the GPU code is there for a target, and that the runtime accepts it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.catalog.optional import optional_library
from rocforge.catalog.targets import GpuTarget
from rocforge.elf.bundles import Bundle, read_bundles, serves
from rocforge.elf.kernel_data import target_of
from rocforge.verify.report import Outcome
from rocforge.verify.smoke.environment import ProgramFailedError
from rocforge.verify.smoke.gpu import PROGRAMS, Device

_CODE_FILES = ("*/library/**/*.co", "*/library/**/*.hsaco")


@dataclass(frozen=True)
class GpuCode:
    """The bundles of each library that has any, and Tensile's files in the folders beside them."""

    bundles: Mapping[Path, Sequence[Bundle]]
    files: Sequence[Path]

    @classmethod
    def of(cls, libraries: Sequence[Path]) -> Self:
        folders = {library.parent for library in libraries}
        files = {file for folder in folders for name in _CODE_FILES for file in folder.glob(name)}
        bundles = {library: found for library in libraries if (found := read_bundles(library))}
        return cls(bundles, sorted(files))

    def served(self, library: Path, target: GpuTarget) -> int:
        return sum(serves(bundle.targets, target) for bundle in self.bundles[library])

    def files_for(self, target: GpuTarget) -> list[Path]:
        named = ((file, target_of("/".join(file.parts[-2:]))) for file in self.files)
        return [file for file, own in named if own and serves([own], target)]


def is_present(code: GpuCode, target: GpuTarget) -> Outcome:
    """Check by the bundles' labels that every library has code for `target`."""
    check, counts, lacking = f"code for {target}", [], []
    for library, bundles in code.bundles.items():
        served, optional = code.served(library, target), optional_library(library.name)
        if served < len(bundles) and not optional:
            detail = f"{library.name} has it in {served} of {len(bundles)} bundles"
            return Outcome(check, "failed", detail)
        if served:
            counts.append(f"{served} of {_short_name(library)}")
        elif optional:
            lacking.append(f"; {optional.title} has none")
    if not counts:
        return Outcome(check, "failed", "no library has any GPU code for it")
    return Outcome(check, "passed", f"in bundles: {', '.join(counts)}{''.join(lacking)}")


def loads(code: GpuCode, device: Device) -> Iterator[Outcome]:
    """Have HIP load every bundle and every code file that is meant for the device."""
    required = {
        library: code.served(library, device.target) if optional_library(library.name) else len(own)
        for library, own in code.bundles.items()
    }
    yield _load(device, "every bundle loads", "bundles", required)
    if files := code.files_for(device.target):
        yield _load(device, "every Tensile code file loads", "files", dict.fromkeys(files, 1))


def _load(device: Device, check: str, kind: str, required: Mapping[Path, int]) -> Outcome:
    """`required` says how many pieces of code HIP must accept from each path."""
    paths = [path for path, count in required.items() if count]
    if not paths:
        return device.outcome(check, False, "no library has any GPU code for it")
    program = device.compile(PROGRAMS / "code.c", "-rdynamic", "-ldl")
    try:
        output = device.run(program, device.hip, kind, *paths)
    except ProgramFailedError as error:
        return device.outcome(check, False, error.cause)
    loaded = Counter(Path(path).resolve() for path in re.findall(r"(?m)^loaded (.+)", output))
    refusals = re.findall(r"(?m)^refused (\S+) (.+)", output)
    statuses = {Path(path).resolve(): status for status, path in refusals}
    for path in paths:
        if (count := loaded[path.resolve()]) < required[path]:
            what = f"{count} of {required[path]} bundles of" if kind == "bundles" else "nothing of"
            reason = statuses.get(path.resolve(), "the others are never registered")
            return device.outcome(check, False, f"HIP loaded {what} {path.name}: {reason}")
    total = sum(loaded[path.resolve()] for path in paths)
    return device.outcome(check, True, f"HIP loaded {total} {kind}")


def _short_name(library: Path) -> str:
    return library.name.partition(".")[0]
