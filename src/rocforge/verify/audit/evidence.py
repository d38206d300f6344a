"""What every check is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from rocforge.catalog.targets import GpuTarget
from rocforge.verify.audit.contents import Binary, Contents, family_of
from rocforge.verify.audit.layers import Layer
from rocforge.verify.audit.loader import Link
from rocforge.verify.audit.subject import AuditTarget, Kind

RUNTIMES = {
    "amdhip64": "HIP runtimes",
    "hsa-runtime64": "HSA runtimes",
    "amd_comgr": "copies of comgr",
}


@dataclass(frozen=True)
class Fault:
    severity: Literal["error", "warning"]
    path: Path
    message: str
    """What is wrong, what the user would have seen, and how to mend it."""


def error(path: Path, message: str) -> Fault:
    return Fault("error", path, message)


def warning(path: Path, message: str) -> Fault:
    return Fault("warning", path, message)


@dataclass(frozen=True)
class Evidence:
    subject: AuditTarget
    contents: Contents
    links: tuple[Link, ...]
    layers: tuple[Layer, ...]
    gpus: tuple[GpuTarget, ...]

    def libraries(self, family: str) -> list[Binary]:
        return [binary for binary in self.contents.binaries if binary.family == family]

    def is_from_conda(self, binary: Binary) -> bool:
        """False for what pip added to an environment, which follows the rules for wheels."""
        inside = self.subject.inside(binary.path)
        if self.subject.kind is Kind.ENVIRONMENT and "/site-packages/" in inside:
            return inside in self.subject.declared.owned
        return self.subject.is_conda

    def is_stock(self, binary: Binary) -> bool:
        """Whether it has nothing to do with ROCm, and came as it is from a distribution."""
        subject = self.subject
        families = {binary.family, *map(family_of, binary.elf.needed)}
        if binary.path == subject.start or RUNTIMES.keys() & families:
            return False
        return subject.kind is Kind.SYSTEM or subject.inside(binary.path) in subject.declared.stock

    def blame(self, binary: Binary) -> Callable[[Path, str], Fault]:
        """Distributions have warts, like Tk's need of the host's X11, that no ROCm user meets."""
        return error if binary in self._in_use else warning

    @cached_property
    def _in_use(self) -> set[Binary]:
        providers: dict[Binary, list[Binary]] = {}
        for link in self.links:
            providers.setdefault(link.user, []).extend(filter(None, [link.provider]))
        pending = [binary for binary in self.contents.binaries if not self.is_stock(binary)]
        reached = set(pending)
        while pending:
            fresh = set(providers.get(pending.pop(), ())) - reached
            reached |= fresh
            pending += fresh
        return reached
