"""From what was asked for to what will be done. Needs no ROCm, network or conda."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from pathlib import Path

from rocforge.catalog.model import (
    Component,
    CxxAbi,
    Origin,
    Product,
    Profile,
    Release,
    Source,
    Supplier,
    System,
)
from rocforge.catalog.rules import Facts, Rule, apply_rules
from rocforge.catalog.table import Table
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError

DEFAULT_TARGET = GpuTarget("gfx90a")
_ADDRESSABLE_MEGABYTES = 2**31 // 10**6

TargetSet = tuple[GpuTarget, ...]


@dataclass(frozen=True)
class Request:
    """What the user said. None and empty mean that the table decides."""

    product: Product
    rocm: RocmVersion
    targets: TargetSet = (DEFAULT_TARGET,)
    """Empty for all of the release's."""
    system: System | None = None
    supplier: Supplier | None = None
    origin: Origin = Origin.SOURCE
    profile: Profile = Profile.RELEASE
    pythons: tuple[str, ...] = ()
    source: Source | None = None
    patches: tuple[Path, ...] = ()
    build_number: int = 0
    prune: bool = True
    cxx_abi: CxxAbi = CxxAbi.CXX11


@dataclass(frozen=True)
class Plan:
    table: Table
    request: Request
    release: Release
    """The row of the table, as this supplier has it."""
    rocm: RocmVersion
    supplier: Supplier
    system: System
    targets: TargetSet
    pythons: tuple[str, ...]

    @property
    def product(self) -> Product:
        return self.request.product

    @property
    def glibc(self) -> str:
        """The floor to expect. A build measures the true one."""
        return self.release.glibc or self.system.glibc

    @property
    def target_sets(self) -> list[TargetSet]:
        """All the targets together, then each processor alone."""
        processors = dict.fromkeys(target.processor for target in self.targets)
        if len(processors) == 1 or not self.request.prune:
            return [self.targets]
        alone = [tuple(t for t in self.targets if t.processor == name) for name in processors]
        return [self.targets, *alone]

    @property
    def components(self) -> list[Component]:
        """The product and all that lies under it, each after what it needs."""
        graph: dict[str, Sequence[str]] = {}
        waiting = [self.product.name]
        while waiting:
            name = waiting.pop()
            graph[name] = self.needs(name)
            waiting += [need for need in graph[name] if need not in graph]
        return [self.table.components[name] for name in TopologicalSorter(graph).static_order()]

    def needs(self, name: str) -> tuple[str, ...]:
        """The components that one needs, with those that rules add for this release."""
        added = self.facts_for(name)["needs"].get(name, ())
        return (*self.table.components[name].needs, *added)

    @property
    def products(self) -> list[str]:
        return [part.name for part in self.components if part.name in self.table.products]

    def is_compiled(self, name: str) -> bool:
        """FROM=binary covers every product that can be repackaged, which PyTorch cannot."""
        product = self.table.products.get(name)
        return product is not None and (self.request.origin is Origin.SOURCE or product.per_python)

    def package_name(self, name: str) -> str:
        product = self.table.products.get(name)
        return product.package.format(release=self.rocm.release) if product else f"rocforge-{name}"

    def source_of(self, name: str) -> Source:
        if name == self.product.name and self.request.source:
            return self.request.source
        return self.table.sources[name][self.release.sources[name]]

    def patches_of(self, name: str) -> tuple[Path, ...]:
        return self.request.patches if name == self.product.name else ()

    def build_number_of(self, name: str) -> int:
        return self.request.build_number if name == self.product.name else 0

    def rules_for(self, *names: str) -> list[Rule]:
        return [
            rule
            for rule in self.table.rules
            if any(rule.applies(self.rocm, self.system, self.supplier, name) for name in names)
        ]

    def facts_for(self, *names: str) -> Facts:
        return apply_rules(self.table.facts, self.rules_for(*names))


def make_plan(
    request: Request,
    table: Table,
    installed: Iterable[RocmVersion] = (),
    host: System | None = None,
) -> Plan:
    """`installed` and `host` describe this machine, which matters to the `local` supplier."""
    row = table.release(request.rocm)
    present = [version for version in installed if version == request.rocm]
    supplier = request.supplier or _default_supplier(request, row, bool(present))
    release = row.supplied_by(supplier)
    system = request.system or table.systems[release.os]
    rocm = release.version if request.rocm.patch is None else request.rocm

    if supplier is Supplier.DEBIAN:
        _check_debian_serves(request, row, table)
        rocm = release.version
    elif supplier is Supplier.LOCAL:
        system = request.system or host or system
        exact = [version for version in present if version.patch == request.rocm.patch]
        rocm = next(iter(exact + present), rocm)

    targets = request.targets or release.targets
    plan = Plan(table, request, release, rocm, supplier, system, targets, ())
    _check_targets(plan)
    _check_products(plan)
    _check_abi(plan)
    return replace(plan, pythons=_pythons(plan))


def _default_supplier(request: Request, row: Release, installed: bool) -> Supplier:
    if installed or (request.system and not request.system.suite):
        return Supplier.LOCAL
    if row.debian and (request.system is None or request.system.name == row.debian.os):
        return Supplier.DEBIAN
    return Supplier.AMD


def debian_releases(table: Table) -> str:
    return " and ".join(release.version.release for release in table.releases if release.debian)


def _check_debian_serves(request: Request, row: Release, table: Table) -> None:
    if not row.debian:
        raise InputError(
            f"Debian has no ROCm {row.version.release}, only {debian_releases(table)}.",
            "Use the local or amd supplier.",
        )
    if request.system and request.system.name != row.debian.os:
        raise InputError(
            f"Debian's ROCm {row.version.release} is on {row.debian.os}.", "Leave out --os."
        )


def _check_targets(plan: Plan) -> None:
    served = [target.processor for target in plan.release.targets]
    missing = [str(target) for target in plan.targets if target.processor not in served]
    # An installed ROCm may have been built for anything, so it is measured instead.
    if missing and plan.supplier is not Supplier.LOCAL:
        raise InputError(
            f"ROCm {plan.rocm.release} from {plan.supplier} has no code for {', '.join(missing)}.",
            f"Choose from {', '.join(served)} with --arch or PYTORCH_ROCM_ARCH.",
        )
    for name in filter(plan.is_compiled, plan.products):
        each = plan.table.products[name].gpu_code_megabytes
        if each * len(plan.targets) > _ADDRESSABLE_MEGABYTES:
            raise InputError(
                f"{name}'s GPU code for {len(plan.targets)} targets would pass 2 GiB, "
                "which cannot be linked without offload compression.",
                f"Split them into builds of at most {_ADDRESSABLE_MEGABYTES // each}.",
            )


def _check_products(plan: Plan) -> None:
    supplied = f"ROCm {plan.rocm.release} from {plan.supplier}"
    if not plan.is_compiled(plan.product.name) and (plan.request.source or plan.request.patches):
        raise InputError("A repackaged binary takes no source or patch.", "Use FROM=source.")
    for name in plan.products:
        if name not in plan.release.sources:
            raise InputError(f"{supplied} cannot build {name}.", "Use another supplier or release.")
        available = name in plan.release.binaries or plan.supplier is Supplier.LOCAL
        if not plan.is_compiled(name) and not available:
            raise InputError(f"{supplied} has no {name} to repackage.", "Use FROM=source.")


def _check_abi(plan: Plan) -> None:
    name, abi = plan.product.name, plan.request.cxx_abi
    if abi not in plan.facts_for(name)["cxx_abis"]:
        raise InputError(
            f"{name} for ROCm {plan.rocm.release} from {plan.supplier} has no {abi} ABI.",
            "Leave out --cxx-abi; docs/pytorch.md says which builds have both.",
        )


def _pythons(plan: Plan) -> tuple[str, ...]:
    if not plan.product.per_python:
        return ()
    supported = plan.release.python
    for python in plan.request.pythons:
        if python not in supported and not plan.request.source:
            raise InputError(
                f"The PyTorch for ROCm {plan.rocm.release} does not support Python {python}.",
                f"Choose from {', '.join(supported)}.",
            )
    return plan.request.pythons or supported[-1:]
