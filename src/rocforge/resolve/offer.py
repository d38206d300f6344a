"""What resolving a request needs to know of a supplier."""

from dataclasses import dataclass
from typing import Protocol

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Release, Supplier, System
from rocforge.catalog.version import RocmVersion
from rocforge.resolve.request import Request


@dataclass(frozen=True)
class Offer:
    """The ROCm that a supplier would provide for a request."""

    release: Release
    rocm: RocmVersion
    system: System
    binaries: tuple[str, ...]
    """The products that can be repackaged."""
    knows_targets: bool = True
    """False if the GPUs that it serves can only be learnt from its files."""
    is_available: bool = True
    """False if recipes can be written for it, but a build on this machine would fail."""
    revision: int = 0
    lock: str = ""
    """A hash of exactly the packages that it would provide, if the supplier has a lock."""


class Offering(Protocol):
    """The half of a supplier that needs no network."""

    @property
    def name(self) -> Supplier: ...

    def is_default(self, request: Request, catalog: Catalog) -> bool:
        """Whether this supplier comes first when the request names none."""

    def offer(self, request: Request, catalog: Catalog) -> Offer:
        """Raise InputError, with the reason, if it cannot supply that ROCm on that system."""
