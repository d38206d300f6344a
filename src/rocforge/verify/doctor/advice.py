"""What to install for a GPU, and the answer that the catalog gives when no channel is named."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Release
from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import dotted, parse_glibc
from rocforge.resolve.request import GlibcFloor
from rocforge.verify.report import Finding

PYTORCH = "pytorch-rocm"


@dataclass(frozen=True)
class Choice:
    """The packages that suit one GPU."""

    target: GpuTarget
    """The GPU's own, or its substitute if only that one is served."""
    releases: tuple[str, ...]
    package: str = PYTORCH

    @property
    def selector(self) -> str:
        return selector_of(self.target)

    @property
    def specs(self) -> tuple[str, str]:
        return self.package, self.selector


class Packages(Protocol):
    """Where the doctor looks for something to install."""

    @property
    def address(self) -> str:
        """What follows `conda install -c`."""

    def choose(self, target: GpuTarget) -> Choice | None:
        """Return the packages that were built for this very target."""

    def why_not(self, target: GpuTarget) -> str:
        """Say why `choose` found nothing, and what to do next."""

    def command_for_all(self, choices: Sequence[Choice]) -> str | None:
        """Return a command that serves several targets in one environment, if there is one."""

    def findings(self, choice: Choice | None) -> Iterator[Finding]:
        """Tell what the user should know before installing `choice`."""


def selector_of(target: GpuTarget) -> str:
    return f"rocm-{target.processor}"


def install_command(channel: str, *specs: str) -> str:
    return shlex.join(["conda", "install", "-c", channel, "-c", "conda-forge", *specs])


@dataclass(frozen=True)
class KnownReleases:
    """The packages that rocforge can build, whether or not anyone has built them."""

    catalog: Catalog
    glibc: tuple[int, ...] | None
    address: str = "CHANNEL"

    def choose(self, target: GpuTarget) -> Choice | None:
        names = tuple(dict.fromkeys(release.version.release for release in self._serving(target)))
        return Choice(target, names) if names else None

    def why_not(self, target: GpuTarget) -> str:
        return (
            f"No known ROCm release serves {target}, and no override is safe for it. "
            "A newer rocforge may know of one."
        )

    def command_for_all(self, choices: Sequence[Choice]) -> str | None:
        if not set.intersection(*(set(choice.releases) for choice in choices)):
            return None
        # With no selector the widest set wins, once the solver is not told of the largest GPU.
        return f"CONDA_OVERRIDE_AMDGPU_ARCH= {install_command(self.address, PYTORCH)}"

    def findings(self, choice: Choice | None) -> Iterator[Finding]:
        usual = parse_glibc(str(GlibcFloor()))
        if not choice or not self.glibc or self.glibc >= usual:
            return
        older = [r for r in self._serving(choice.target) if self._glibc_of(r) <= self.glibc]
        names = ", ".join(dict.fromkeys(release.version.release for release in older))
        yield Finding(
            "glibc",
            "warning" if older else "error",
            "libc.so.6",
            f"Packages usually need glibc {dotted(usual)}, and this system has "
            f"{dotted(self.glibc)}, so conda says that nothing provides __glibc. Use a newer "
            f"system or a container of one{f', or packages of ROCm {names}' if older else ''}.",
        )

    def _serving(self, target: GpuTarget) -> list[Release]:
        releases = self.catalog.releases
        return [r for r in releases if any(built.may_run_on(target) for built in r.targets)]

    def _glibc_of(self, release: Release) -> tuple[int, ...]:
        return parse_glibc(release.glibc or self.catalog.systems[release.os].glibc)
