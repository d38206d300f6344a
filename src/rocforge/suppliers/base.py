"""What every supplier does, and the ROCm that it hands over."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Protocol

from rocforge.catalog.costs import costs_of
from rocforge.catalog.debian_lock import Deb
from rocforge.catalog.model import Catalog, Release, Supplier, System
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError, MachineError
from rocforge.progress import Progress
from rocforge.repack.selection import Tree
from rocforge.resolve.graph import Graph, Node, RocmStack
from rocforge.resolve.resolver import Offering
from rocforge.roots.root import Repository, Root, RootSpec
from rocforge.roots.sandbox import Bubblewrap, HostSandbox, Sandbox, resolve_in
from rocforge.settings import Settings

SYSTEM_PATH = "/usr/bin:/bin"

_FOR_ANY_BUILD = 3 * 10**9
"""The bytes for conda-build, the test root, and what the packages need from conda-forge."""
_GPUS_IN_A_ROCM = 10
# A library lies in conda-build's prefix and in the tree that is normalized, and later in the test
# environment. Compiled code lies in the objects, the library and ccache as well.
_COPIES_OF_A_LIBRARY, _COPIES_OF_COMPILED_CODE = 2, 5


class NoRocmError(MachineError):
    """The supplier cannot provide this release, though another might."""


@dataclass(frozen=True)
class RocmInstall:
    rocm_path: PurePath
    root: Root | None = None
    """None for a ROCm that is installed on this machine."""
    has_own_versions: bool = False
    """Whether each system package is versioned as the library in it, and not as the release."""
    size: int = 0
    """The bytes that its libraries take with the code for every GPU, or 0 if that is not known."""

    @property
    def sandbox(self) -> Sandbox:
        return Bubblewrap(self.root.path) if self.root else HostSandbox()

    @property
    def tree(self) -> Tree:
        return Tree(self.rocm_path, self.sandbox.root, partial(resolve_in, self.sandbox.root))

    @property
    def stand_in(self) -> str:
        """What this really is, if its .info/stand-in says that it only imitates a release."""
        file = self.tree.resolve(self.rocm_path / ".info/stand-in")
        if not file.is_file():
            return ""
        return file.read_text(errors="replace").strip()[:200] or "A stand-in"

    @property
    def environment(self) -> Mapping[str, str]:
        path = SYSTEM_PATH if self.root else os.environ.get("PATH", SYSTEM_PATH)
        return {"ROCM_PATH": str(self.rocm_path), "PATH": path}


@dataclass(frozen=True)
class Traits:
    """What other layers need to know of the supplier that a package names."""

    has_roots: bool = True
    """Whether its packages are built and tested in roots, or else on this machine as it is."""
    starts_dry_run_gpu: bool = False
    """Whether the dry-run GPU is known to start on all its releases, so that it must."""
    has_amds_binaries: bool = False
    """Whether users take its packages for AMD's own libraries."""


class RocmSupplier(Offering, Protocol):
    @property
    def traits(self) -> Traits: ...

    def locked_packages(self, graph: Graph) -> Sequence[Deb] | None:
        """What `provide` needs in the cache, or None if only the network could tell."""

    def provide(self, graph: Graph, settings: Settings, progress: Progress) -> RocmInstall:
        """Get the ROCm that `graph` was resolved for, or raise NoRocmError."""


def release_of(supplier: Supplier, rocm: RocmVersion, catalog: Catalog) -> Release:
    if release := catalog.release(rocm, supplier):
        return release
    offered = ", ".join(row.version.release for row in catalog.supplied_by(supplier))
    raise InputError(
        f"The {supplier} supplier has no ROCm {rocm.release}, only {offered}.",
        "Leave out --supplier, or name another.",
    )


def root_spec(system: System, packages: Iterable[str], *repositories: Repository) -> RootSpec:
    if not (system.suite and system.distribution):
        raise NoRocmError(f"A build root can be Debian or Ubuntu, but not {system.name}.")
    return RootSpec(system.distribution, system.suite, tuple(sorted(set(packages))), repositories)


def require_release(stack: RocmStack, found: RocmVersion | None) -> None:
    if found != stack.rocm:
        offer = f"ROCm {found.release}" if found else "no ROCm"
        raise NoRocmError(
            f"The {stack.supplier} supplier has {offer} for {stack.system.name}, "
            f"not {stack.rocm.release}."
        )


def working_space(graph: Graph, rocm_size: int, to_build: Iterable[Node] = ()) -> int:
    """Estimate the most bytes that building and testing `graph` takes at any one time.

    Only what is still `to_build` needs a build folder, and one product is compiled at a time.
    """
    stack = graph.stack
    share = min(len(stack.targets) / _GPUS_IN_A_ROCM, 1) if stack.prune else 1
    code = sum(node.gpu_code_megabytes for node in graph) * 10**6 * len(stack.targets)
    libraries = round(rocm_size * share)
    copies = _COPIES_OF_A_LIBRARY * libraries + _COPIES_OF_COMPILED_CODE * code
    folders = (costs_of(node.name).work_gigabytes for node in to_build if node.source)
    return _FOR_ANY_BUILD + copies + round(max(folders, default=0) * 10**9)
