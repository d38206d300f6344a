"""Taking the inventory of a supplier's ROCm from its ELF files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from rocforge.catalog.model import Supplier
from rocforge.catalog.rules import apply_rules
from rocforge.catalog.targets import GpuTarget
from rocforge.elf.bundles import read_bundles, serves
from rocforge.elf.dependencies import Library
from rocforge.elf.minimum_versions import minimum_versions, with_minimum_versions
from rocforge.elf.repack.selection import Selection, select
from rocforge.elf.repack.spec import RepackSpec
from rocforge.errors import InputError, MachineError
from rocforge.resolve.inventory import ComponentInfo, Inventory, assume_part, assumed_version
from rocforge.resolve.plan import Plan
from rocforge.settings import Settings
from rocforge.sources.versions import declared_version
from rocforge.suppliers.compiler import identify_compiler
from rocforge.suppliers.provide import RocmInstall
from rocforge.system.fingerprints import Fingerprints, fingerprints


def measure_inventory(plan: Plan, supply: RocmInstall, settings: Settings) -> Inventory:
    """Every component that is missing is named at once, and so is every unserved target."""
    parts: dict[str, ComponentInfo] = {}
    missing, unserved = [], []
    absent: set[str] = set()
    waiting = [component.name for component in plan.components]
    with fingerprints(settings) as hashes:
        for name in waiting:
            if plan.is_compiled(name):
                part = assume_part(plan, name)
                parts[name] = replace(part, needs=tuple(n for n in part.needs if n not in absent))
                continue
            try:
                selection = select(_widest_order(plan, name), supply.tree)
            except MachineError as error:
                absent.add(name)
                if name not in plan.facts_for(*plan.products)["dispensable"]:
                    missing.append(str(error))
                continue
            parts[name], lacking = _measure(plan, name, selection, supply, hashes)
            unserved += lacking
            waiting += [need for need in parts[name].needs if need not in waiting]
        if missing:
            raise MachineError("\n".join(missing))
        if unserved:
            raise InputError("\n".join(unserved), "Leave those out of --arch or PYTORCH_ROCM_ARCH.")
        compiles = any(map(plan.is_compiled, parts))
        compiler = identify_compiler(plan, supply, hashes) if compiles else {}
    order = TopologicalSorter({name: part.needs for name, part in parts.items()}).static_order()
    return Inventory({name: parts[name] for name in order}, compiler)


def repack_spec_for(
    plan: Plan, name: str, external: Iterable[str], private: Mapping[str, str]
) -> RepackSpec:
    component, facts = plan.table.components[name], plan.facts_for(name)
    return RepackSpec(
        component=name,
        libraries=component.libraries,
        optional=component.optional,
        headers=component.headers,
        data=component.data,
        licences=component.licences,
        library_dirs=facts["library_dirs"],
        include_dirs=facts["include_dirs"],
        system_dirs=facts["system_dirs"],
        external=sorted(external),
        private=private,
    )


def _widest_order(plan: Plan, name: str) -> RepackSpec:
    policy = _policy(plan, name)
    return repack_spec_for(
        plan, name, [*policy["from_conda"], *_owners(plan, name)], policy["private"]
    )


def _policy(plan: Plan, name: str) -> Mapping[str, Any]:
    """What is linked outranks what was expected, so any rule may say where a library is from."""
    return apply_rules(plan.table.facts, [*plan.table.rules, *plan.rules_for(name)])


def _owners(plan: Plan, but: str) -> dict[str, str]:
    """The other components, by the patterns of their sonames."""
    return {
        f"{library}*": component.name
        for component in plan.table.components.values()
        for library in (*component.libraries, *component.optional)
        if component.name != but
    }


def _measure(
    plan: Plan, name: str, selection: Selection, supply: RocmInstall, hashes: Fingerprints
) -> tuple[ComponentInfo, list[str]]:
    policy = _policy(plan, name)
    shipped = {**selection.libraries, **selection.private}
    linked = {*selection.external, *selection.private}
    offers = {soname: _gpu_code(library) for soname, library in selection.libraries.items()}
    requirements = _matching(policy["from_conda"], selection.external).values()
    needs = _matching(_owners(plan, name), selection.external).values()
    part = ComponentInfo(
        version=_version(plan, name, selection, supply),
        needs=tuple(sorted({*plan.needs(name), *needs})),
        requirements=tuple(
            with_minimum_versions(requirements, minimum_versions(x.elf for x in shipped.values()))
        ),
        external=tuple(sorted(selection.external)),
        private=_matching(policy["private"], selection.private),
        gpu_code=any(offers.values()) or bool(selection.data),
        rules=_rules_used(plan, name, linked),
        origin=_origin(selection, supply, hashes),
    )
    lacking = [
        f"{soname} from {plan.supplier} has no code for {gpu}."
        for soname, bundles in offers.items()
        for gpu in plan.targets
        if bundles and not any(serves(targets, gpu) for targets in bundles)
    ]
    return part, lacking


def _matching(by_pattern: Mapping[str, str], sonames: Iterable[str]) -> dict[str, str]:
    return {
        soname: value
        for soname in sorted(sonames)
        for pattern, value in by_pattern.items()
        if fnmatchcase(soname, pattern)
    }


def _gpu_code(library: Library) -> list[tuple[GpuTarget, ...]]:
    return [bundle.targets for bundle in read_bundles(library.path)]


def _rules_used(plan: Plan, name: str, linked: set[str]) -> tuple[str, ...]:
    expected = plan.facts_for(name)
    surprises = linked - set(_matching(expected["from_conda"] | expected["private"], linked))
    applied = plan.rules_for(name)
    return tuple(
        rule.name
        for rule in plan.table.rules
        if rule in applied
        or _matching(rule.set.get("from_conda", {}) | rule.set.get("private", {}), surprises)
    )


def _version(plan: Plan, name: str, selection: Selection, supply: RocmInstall) -> str:
    if declared := declared_version(name, selection.headers.values()):
        return declared
    library = next(iter(selection.libraries.values()), None)
    if library and supply.root and plan.supplier is Supplier.DEBIAN:
        package = supply.root.owner(supply.tree.inside(library.path))
        if package and (number := re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", package.version)):
            return number[1]
    return assumed_version(plan, name)


def _origin(selection: Selection, supply: RocmInstall, hashes: Fingerprints) -> dict[str, Any]:
    libraries = {**selection.libraries, **selection.private}
    folders = [*selection.headers.values(), *selection.data.values()]
    if not supply.root:
        others = hashes.of_all([*folders, *selection.licences.values()])
        files = {soname: hashes.of(library.path) for soname, library in libraries.items()}
        return {"files": files, "other_files": others}
    paths = [library.path for library in libraries.values()] + list(_samples(folders))
    owners = filter(None, (supply.root.owner(supply.tree.inside(path)) for path in paths))
    packages = {p.name: {"version": p.version, "sha256": p.sha256} for p in owners}
    return {"packages": dict(sorted(packages.items()))}


def _samples(paths: Iterable[Path]) -> Iterator[Path]:
    """A file from each folder below `paths`: enough to learn which packages fill them."""
    for path in paths:
        files = {file.parent: file for file in sorted(path.rglob("*")) if not file.is_dir()}
        yield from files.values() if path.is_dir() else [path]
