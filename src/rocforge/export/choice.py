"""Which of a folder's packages to export."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.version import RocmVersion
from rocforge.channel.admission import find_packages
from rocforge.errors import InputError
from rocforge.pipeline.package_info import PackageInfo
from rocforge.resolve.request import TargetSet


@dataclass(frozen=True)
class PackageFilter:
    """An empty field matches every package."""

    package: str
    rocm: RocmVersion | None = None
    pythons: Sequence[str] = ()
    targets: TargetSet = ()

    def is_met_by(self, built: PackageInfo) -> bool:
        return (
            (not self.rocm or built.subject.rocm.release == self.rocm.release)
            and (not self.pythons or built.python in (None, *self.pythons))
            and set(self.targets) <= set(built.subject.targets)
        )


def choose(paths: Sequence[Path], wish: PackageFilter) -> list[PackageInfo]:
    """Each file that is named, and a folder's best for each release, Python and ABI."""
    chosen: list[PackageInfo] = []
    for path in paths:
        found = [
            PackageInfo.read(file) for file in find_packages([path]) if _is(wish.package, file)
        ]
        if not found:
            raise InputError(
                f"{path} {'holds no' if path.is_dir() else 'is not a'} {wish.package} package.",
                "Build one with `make pytorch-rocmX.Y`.",
            )
        ranked = sorted(filter(wish.is_met_by, found), key=lambda built: _merit(built, wish))
        if not ranked:
            names = "".join(f"\n  {built.path.name}" for built in found[:20])
            raise InputError(
                f"--rocm, --python and --arch (or PYTORCH_ROCM_ARCH) match none of:{names}",
                "Leave them out, or build what they ask for.",
            )
        chosen += {(b.subject.rocm.release, b.python, b.cxx_abi): b for b in ranked}.values()
    return list({built.path: built for built in chosen}.values())


def _is(package: str, file: Path) -> bool:
    return re.match(rf"{package}-\d", file.name) is not None


def _merit(built: PackageInfo, wish: PackageFilter) -> tuple[int, int]:
    """The narrowest set that has the GPUs asked for, or else the widest; then the newest."""
    width = len(built.subject.targets)
    return -width if wish.targets else width, built.path.stat().st_mtime_ns
