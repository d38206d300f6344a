"""What the supplier's ROCm holds: measured in a build, else assumed from the table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rocforge.catalog.model import Supplier
from rocforge.resolve.plan import Plan

_LINKED_BY_ALL = ("libgcc_s.so.1", "libstdc++.so.6")


@dataclass(frozen=True)
class ComponentInfo:
    """One component."""

    version: str
    needs: tuple[str, ...]
    """Other components."""
    requirements: tuple[str, ...]
    """From conda-forge, and the glibc floor."""
    external: tuple[str, ...]
    """Patterns of the sonames that `needs` and `requirements` provide."""
    private: Mapping[str, str]
    gpu_code: bool
    rules: tuple[str, ...]
    origin: Mapping[str, Any] = field(default_factory=dict)
    """The supplier's packages or files, with their hashes."""


@dataclass(frozen=True)
class Inventory:
    parts: Mapping[str, ComponentInfo]
    """Each after those that it needs."""
    compiler: Mapping[str, str] = field(default_factory=dict)


def assume_inventory(plan: Plan) -> Inventory:
    return Inventory({part.name: assume_part(plan, part.name) for part in plan.components})


def assume_part(plan: Plan, name: str) -> ComponentInfo:
    facts = plan.facts_for(name)
    links = [*_LINKED_BY_ALL, *(() if plan.is_compiled(name) else facts["links"].get(name, ()))]
    provided = [soname for soname in links if soname in facts["from_conda"]]
    requirements = {facts["from_conda"][soname] for soname in provided}
    others = [other for other in plan.components if other.name != name]
    return ComponentInfo(
        version=assumed_version(plan, name),
        needs=plan.needs(name),
        requirements=tuple(sorted({*requirements, f"__glibc >={plan.glibc}"})),
        external=(*provided, *(f"{lib}*" for o in others for lib in (*o.libraries, *o.optional))),
        private=facts["private"],
        gpu_code=plan.table.components[name].gpu_code,
        rules=tuple(rule.name for rule in plan.rules_for(name)),
    )


def assumed_version(plan: Plan, name: str) -> str:
    """AMD's libraries are versioned as their ROCm. Debian mixes releases, so its say which."""
    if name in plan.table.products:
        return plan.source_of(name).version
    own = plan.release.versions.get(name) if plan.supplier is Supplier.DEBIAN else None
    return own or plan.rocm.full
