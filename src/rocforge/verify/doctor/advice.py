"""What to install, going by the release table."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import Release
from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import dotted
from rocforge.system.gpus import Gpu
from rocforge.verify.doctor import overrides
from rocforge.verify.report import Finding


@dataclass(frozen=True)
class Choice:
    """The packages that suit one GPU."""

    target: GpuTarget
    """The GPU's own, or its stand-in where no release serves it."""
    releases: tuple[Release, ...]

    @property
    def selector(self) -> str:
        return f"rocm-{self.target}"

    @property
    def versions(self) -> list[str]:
        return list(dict.fromkeys(release.version.release for release in self.releases))


def choose(gpu: Gpu) -> Choice | None:
    rows = load_catalog().releases
    for target in filter(None, (gpu.target, overrides.stand_in(gpu))):
        if serving := [row for row in rows if any(t.may_run_on(target) for t in row.targets)]:
            return Choice(target, tuple(serving))
    return None


def install_command(channel: str, selector: str | None) -> str:
    words = ["conda", "install", "-c", channel, "-c", "conda-forge", "pytorch-rocm"]
    # With no selector the widest set wins, once the solver is not told of the largest GPU.
    if selector is None:
        return f"CONDA_OVERRIDE_AMDGPU_ARCH= {shlex.join(words)}"
    return shlex.join([*words, selector])


def glibc_findings(glibc: tuple[int, ...], releases: Sequence[Release]) -> Iterator[Finding]:
    too_new = [release for release in releases if _glibc_floor(release) > glibc]
    if too_new:
        builds = ", ".join(
            f"{release.version.release} on {release.os} ({dotted(_glibc_floor(release))})"
            for release in too_new
        )
        yield Finding(
            "glibc",
            "error" if len(too_new) == len(releases) else "warning",
            "libc.so.6",
            f"glibc {dotted(glibc)} is too old for packages built from ROCm {builds}. If the "
            "channel has no others, conda says that nothing provides __glibc: use a newer "
            "system, or a container of one.",
        )


def _glibc_floor(release: Release) -> tuple[int, ...]:
    return tuple(map(int, (release.glibc or load_catalog().systems[release.os].glibc).split(".")))
