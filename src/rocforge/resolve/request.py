"""What the user asked for, parsed but not yet checked against the catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.catalog.model import CxxAbi, Origin, Profile, Source, Supplier, System
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion

TargetSet = tuple[GpuTarget, ...]

DEFAULT_TARGET = GpuTarget("gfx90a")
DEFAULT_GLIBC = "2.28"
"""The default floor, which is also the oldest glibc that the compatibility library runs on."""


@dataclass(frozen=True)
class GlibcFloor:
    """The oldest glibc that the packages should run on."""

    version: str | None = DEFAULT_GLIBC
    """None keeps what the supplier's libraries need."""
    is_required: bool = False
    """Whether a package that cannot reach it is an error, rather than a warning."""

    def __str__(self) -> str:
        return self.version or "supplier"


@dataclass(frozen=True)
class Request:
    """None and empty values leave the choice to the catalog."""

    product: str
    rocm: RocmVersion
    targets: TargetSet = (DEFAULT_TARGET,)
    """Empty for all of the release's GPUs."""
    system: System | None = None
    supplier: Supplier | None = None
    origin: Origin | None = None
    profile: Profile = Profile.RELEASE
    pythons: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of products, by name."""
    prune: bool = True
    glibc: GlibcFloor = field(default_factory=GlibcFloor)

    # These apply to `product` alone, and not to the products under it.
    source: Source | None = None
    patches: tuple[Path, ...] = ()
    build_number: int = 0
    cxx_abi: CxxAbi = CxxAbi.CXX11
