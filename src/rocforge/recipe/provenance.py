"""What a package records of its source, its licences and how it was made. See docs/packages.md."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from rocforge.catalog.model import Origin, Source
from rocforge.elf.glibc import dotted, required_glibc
from rocforge.recipe.recipe import ARCHIVE_FORMAT
from rocforge.recipe.tool import TOOL_VERSION
from rocforge.repack import bom
from rocforge.repack.bom import bom_files
from rocforge.repack.notices import FILE, OWN_LICENCE, OWN_LICENCE_FILE, NoticeSpec, own_part
from rocforge.resolve.graph import Node, TargetSet
from rocforge.resolve.identity import Inputs
from rocforge.settings import DATA
from rocforge.suppliers.measure import PROGRAMS
from rocforge.system.cache import digest

FORMAT = 1
_RECORDED_AS_NULL = ("lock", "python", "inputs")
_LICENCE = DATA / "LICENSE"


def notice_files(node: Node, package: str) -> dict[str, bytes]:
    """What a recipe says of its licences and source. The build script adds what it finds."""
    spec = NoticeSpec(
        package=package,
        version=node.version,
        component=node.name,
        licence=node.component.licence,
        rocm=node.stack.rocm.full,
        licence_of=_relevant_licences(node),
        source=_whereabouts(node.source) if node.source else None,
        purl=_purl(node) if node.source else None,
        compiled_in=node.options.compiled_in.get(node.name, {}) if node.source else {},
    )
    return {FILE: spec.to_json().encode(), **(_own_licence() if _holds_our_code(node) else {})}


def own_notices(package: str, version: str) -> dict[str, bytes]:
    """Return the finished folder of licences for a package that holds only rocforge's code."""
    files = bom_files("conda", package, version, [own_part(_LICENCE).as_component()])
    return {f"licences/{name}": content for name, content in (files | _own_licence()).items()}


def expected_licence(node: Node) -> str:
    """Return the licence for meta.yaml. A build corrects it from the bill of materials."""
    vendored = node.info.private if node.info.supplied else _expected_vendored(node)
    known = node.options.licence_of
    others = [bom.licence_of(name, known) or bom.reference_to(name) for name in vendored]
    own = [OWN_LICENCE] if _holds_our_code(node) else []
    return bom.all_of([node.component.licence, *others, *own])


def _holds_our_code(node: Node) -> bool:
    """A product gets patches, CMake files or small libraries of ours, and HIP its CMake files."""
    return node.name == "hip" or bool(node.product and not node.recipe)


def _own_licence() -> dict[str, bytes]:
    return {OWN_LICENCE_FILE: _LICENCE.read_bytes()}


def _expected_vendored(node: Node) -> list[str]:
    links = () if node.source else node.options.links.get(node.name, ())
    return [soname for soname in links if soname not in node.options.from_conda]


def _relevant_licences(node: Node) -> Mapping[str, str]:
    """A library that was measured is not renamed by a change in some other library's entry."""
    known: Mapping[str, str] = node.options.licence_of
    if node.product or not node.info.supplied:
        return known
    return {name: each for name in node.info.private if (each := bom.licence_of(name, known))}


def _public_origin(source: Source) -> str | None:
    """Say where a source came from, without a secret. A place on this machine is not told."""
    if not (address := source.address):
        return str(source) if source.is_remote else None
    if address.file or address.public.startswith("/"):
        return None
    return f"{address.public}@{source.commit}" if source.git else address.public


def _whereabouts(source: Source) -> str:
    if source.debian:
        version = source.debian.get("version", source.version)
        place = f"The upstream archive in Debian's source package {source.debian['package']}"
        place += f", version {version}, without Debian's patches"
        for folder, part in source.submodules.items():
            place += f"; {folder} is that of {part.package} in {part.suite} ({part.sha256})"
    elif origin := _public_origin(source):
        place = origin
    else:
        place = "A folder or archive of the builder's own"
        place += f", at or after the commit {source.commit}" if source.commit else ""
    return place + (f" (SHA-256 {source.sha256})." if source.sha256 else ".")


def _purl(node: Node) -> str:
    name = node.options.purl_of.get(node.name, f"pkg:generic/{node.name}")
    return f"{name}@{quote(node.version, safe='')}"


def inputs_of(node: Node, python: str | None, patches: Mapping[str, bytes], pruned: bool) -> Inputs:
    """What a package is made from, but for the files of its recipe."""
    stack = node.stack
    requirements_below = (spec for dep in node.all_deps for spec in dep.info.requirements)
    inputs = Inputs(
        component=node.name,
        rocm=str(stack.rocm),
        supplier=stack.supplier,
        lock=stack.lock or None,
        os=stack.system.name,
        python=python,
        profile=node.profile,
        pruned=pruned,
        rules=node.info.rules,
        tool=TOOL_VERSION,
        archive=ARCHIVE_FORMAT,
        inputs=node.inputs or None,
        below=digest(sorted(map(_made_from, node.all_deps))),
        glibc_below=dotted(required_glibc(requirements_below)),
        stand_in=node.stand_in or None,
    )
    if not node.source:
        return dataclasses.replace(inputs, supplied=node.info.supplied)
    return dataclasses.replace(
        inputs,
        source=_source(node.source),
        patches={path: hashlib.sha256(text).hexdigest() for path, text in patches.items()},
        compiler=node.compiler,
        built_against={dep.name: dep.info.supplied for dep in node.deps},
    )


def provenance_of(inputs: Inputs, targets: TargetSet | None) -> dict[str, Any]:
    record = {
        "format": FORMAT,
        "from": Origin.SOURCE if inputs.source else Origin.BINARY,
        "targets": [str(target) for target in targets or ()],
    }
    for name, value in vars(inputs).items():
        if name != "recipe" and (value is not None or name in _RECORDED_AS_NULL):
            record[name] = value
    return record


def _source(source: Source) -> dict[str, Any]:
    origin = _public_origin(source) or "local"
    submodules = {folder: part.sha256 for folder, part in source.submodules.items()}
    parts = {"submodules": submodules, "wheels": source.wheels}
    return {"origin": origin, "sha256": source.sha256, "commit": source.commit} | {
        name: hashes for name, hashes in parts.items() if hashes
    }


def _made_from(node: Node) -> str:
    """A hash of what a node is made from, which is the same for every set of GPUs."""
    source = node.source and _source(node.source)
    # Nothing above a package links its programs.
    supplied = {key: value for key, value in node.info.supplied.items() if key != PROGRAMS}
    return digest(node.name, node.version, node.inputs, supplied, source, node.compiler)
