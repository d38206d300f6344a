"""The rows of the release table. The TOML files explain each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion


class Supplier(StrEnum):
    LOCAL = "local"
    DEBIAN = "debian"
    AMD = "amd"


class Origin(StrEnum):
    SOURCE = "source"
    BINARY = "binary"


class Profile(StrEnum):
    RELEASE = "release"
    QUICK = "quick"


class CxxAbi(StrEnum):
    """Which std::string and std::list of libstdc++'s two a library is compiled with."""

    CXX11 = "cxx11"
    PRE_CXX11 = "pre-cxx11"


@dataclass(frozen=True)
class System:
    name: str
    family: str
    glibc: str
    distribution: Literal["debian", "ubuntu"] | None = None
    suite: str | None = None
    amd_suite: str | None = None


@dataclass(frozen=True)
class Source:
    """Where a product's code comes from: an archive, Debian's source package, git or a folder."""

    version: str
    url: str | None = None
    debian: Mapping[str, str] | None = None
    sha256: str | None = None
    git: str | None = None
    commit: str | None = None
    """In the table, any git ref; once the source has been fetched, a commit."""
    path: str | None = None
    alternative: str | None = None
    """Another copy of the same release, for when this one is out of reach."""

    @property
    def is_remote(self) -> bool:
        return bool(self.url or self.debian or self.git)

    def __str__(self) -> str:
        if self.debian:
            return f"Debian's source package {self.debian['package']} ({self.debian['suite']})"
        return f"{self.git}@{self.commit}" if self.git else str(self.url or self.path)


@dataclass(frozen=True)
class Component:
    name: str
    summary: str
    licence: str
    libraries: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    data: Mapping[str, list[str]] = field(default_factory=dict)
    licences: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    gpu_code: bool = False
    conflicts: tuple[str, ...] = ()
    debian: tuple[str, ...] = ()
    amd: tuple[str, ...] = ()

    def packages_of(self, supplier: Supplier) -> tuple[str, ...]:
        return {Supplier.DEBIAN: self.debian, Supplier.AMD: self.amd}.get(supplier, ())


@dataclass(frozen=True)
class Product:
    """Something that users ask to build. It has a component of the same name."""

    name: str
    package: str
    gpu_code_megabytes: int = 0
    per_python: bool = False


@dataclass(frozen=True)
class Release:
    version: RocmVersion
    targets: tuple[GpuTarget, ...]
    os: str
    sources: Mapping[str, str]
    python: tuple[str, ...]
    glibc: str | None = None
    """The floor of the supplier's libraries, where it is known to lie below the system's."""
    binaries: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    tried: Mapping[str, str] = field(default_factory=dict)
    debian: "Release | None" = None

    def supplied_by(self, supplier: Supplier) -> "Release":
        return self.debian if supplier is Supplier.DEBIAN and self.debian else self
