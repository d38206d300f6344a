"""Getting the ROCm that a plan names: the installed one, Debian's or AMD's."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from rocforge.catalog.model import Supplier, System
from rocforge.catalog.version import RocmVersion
from rocforge.elf.repack.selection import Tree
from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.resolve.plan import Plan
from rocforge.roots.apt import available_versions
from rocforge.roots.root import Repository, Root, RootSpec, cached_root, ensure_root
from rocforge.roots.sandbox import Bubblewrap, HostSandbox, Sandbox, resolve_in
from rocforge.settings import Settings
from rocforge.suppliers.amd_repository import amd_repositories
from rocforge.suppliers.detect import find_installations, version_of

SYSTEM_PATH = "/usr/bin:/bin"
_DEBIAN_HIP = "libamdhip64-dev"


class NoRocmError(MachineError):
    """The supplier cannot provide this release, though another might."""


@dataclass(frozen=True)
class RocmInstall:
    rocm_path: PurePath
    root: Root | None = None
    """None for a ROCm that is installed on this machine."""

    @property
    def sandbox(self) -> Sandbox:
        return Bubblewrap(self.root.path) if self.root else HostSandbox()

    @property
    def tree(self) -> Tree:
        return Tree(self.rocm_path, self.sandbox.root, partial(resolve_in, self.sandbox.root))

    @property
    def environment(self) -> Mapping[str, str]:
        path = SYSTEM_PATH if self.root else os.environ.get("PATH", SYSTEM_PATH)
        return {"ROCM_PATH": str(self.rocm_path), "PATH": path}


def provide_rocm(plan: Plan, settings: Settings, progress: Progress) -> RocmInstall:
    supplier = {Supplier.LOCAL: _local, Supplier.DEBIAN: _debian, Supplier.AMD: _amd}
    supply = supplier[plan.supplier](plan, settings, progress)
    _require_release(plan, version_of(supply.rocm_path, supply.sandbox.root))
    return supply


def root_spec(system: System, packages: list[str], *repositories: Repository) -> RootSpec:
    if not (system.suite and system.distribution):
        raise NoRocmError(f"A build root can be Debian or Ubuntu, but not {system.name}.")
    return RootSpec(system.distribution, system.suite, tuple(sorted(set(packages))), repositories)


def _local(plan: Plan, settings: Settings, progress: Progress) -> RocmInstall:
    installations = find_installations()
    for installation in installations:
        if installation.version == plan.rocm and installation.version.patch == plan.rocm.patch:
            return RocmInstall(installation.root)
    others = ", ".join(f"{found.version} in {found.root}" for found in installations)
    raise NoRocmError(
        f"ROCm {plan.rocm.release} is not installed here{f' (found {others})' if others else ''}."
    )


def _debian(plan: Plan, settings: Settings, progress: Progress) -> RocmInstall:
    spec = root_spec(plan.system, _packages(plan))
    root = cached_root(spec, settings)
    if not root:
        # sid moves on, which is better learnt before downloading gigabytes than after.
        offered = available_versions(spec, [_DEBIAN_HIP], settings).get(_DEBIAN_HIP, "")
        number = re.search(r"\d+\.\d+", offered)
        _require_release(plan, RocmVersion.parse(number[0]) if number else None)
    return RocmInstall(PurePath("/usr"), ensure_root(spec, settings, progress))


def _amd(plan: Plan, settings: Settings, progress: Progress) -> RocmInstall:
    root_spec(plan.system, [])
    facts = plan.facts_for(*plan.products)
    suite = str(plan.system.amd_suite or plan.system.suite)
    folder = plan.rocm.full if plan.rocm.patch else plan.rocm.release
    try:
        repositories = amd_repositories(
            rocm=folder,
            amdgpu=facts["amdgpu_repository"] or folder,
            suite=facts["amd_rocm_suite"] or suite,
            amdgpu_suite=suite,
            settings=settings,
        )
    except MachineError as error:
        raise NoRocmError(error.cause) from error
    root = ensure_root(root_spec(plan.system, _packages(plan), *repositories), settings, progress)
    return RocmInstall(PurePath(f"/opt/rocm-{plan.rocm.full}"), root)


def _packages(plan: Plan) -> list[str]:
    taken = [component for component in plan.components if not plan.is_compiled(component.name)]
    packages = [name for component in taken for name in component.packages_of(plan.supplier)]
    return [*packages, *plan.facts_for(*plan.products)["root_packages"]]


def _require_release(plan: Plan, found: RocmVersion | None) -> None:
    if found != plan.rocm:
        offer = f"ROCm {found.release}" if found else "no ROCm"
        raise NoRocmError(
            f"The {plan.supplier} supplier has {offer} for {plan.system.name}, "
            f"not {plan.rocm.release}."
        )
