"""What a recipe says of its package's licences and source. The build script adds what it finds."""

from collections.abc import Mapping
from urllib.parse import quote

from msgspec.structs import replace

from rocforge.catalog.model import Source
from rocforge.elf.repack.notices import spdx
from rocforge.elf.repack.notices.bom import bom_files
from rocforge.elf.repack.notices.parts import own_part
from rocforge.elf.repack.notices.spec import FILE, OWN_LICENCE, OWN_LICENCE_FILE, NoticeSpec
from rocforge.resolve.graph import Node
from rocforge.resources import DATA
from rocforge.system.process import redact

_LICENCE = DATA / "LICENSE"


def notice_files(node: Node, package: str) -> dict[str, bytes]:
    spec = NoticeSpec(
        package=package,
        version=node.version,
        component=node.name,
        licence=node.component.licence,
        rocm=node.platform.rocm.full,
        licence_of=_relevant_licences(node),
        source=_whereabouts(node.source) if node.source else None,
        purl=_purl(node) if node.source else None,
        compiled_in=node.options["compiled_in"].get(node.name, {}) if node.source else {},
    )
    # A product gets patches, CMake files or small libraries of ours. A ROCm library gets none.
    return {FILE: spec.to_json().encode(), **(_own_licence() if node.product else {})}


def own_notices(package: str, version: str) -> dict[str, bytes]:
    """Return the finished folder of licences for a package that holds only rocforge's code."""
    files = bom_files("conda", package, version, [own_part(_LICENCE).as_component()])
    return {f"licences/{name}": content for name, content in (files | _own_licence()).items()}


def expected_licence(node: Node) -> str:
    """Return the licence for meta.yaml. A build corrects it from the bill of materials."""
    vendored = node.info.private if node.info.supplied else _expected_vendored(node)
    known = node.options["licence_of"]
    others = [spdx.licence_of(name, known) or spdx.reference_to(name) for name in vendored]
    return spdx.all_of([node.component.licence, *others, *([OWN_LICENCE] if node.product else [])])


def _own_licence() -> dict[str, bytes]:
    return {OWN_LICENCE_FILE: _LICENCE.read_bytes()}


def _expected_vendored(node: Node) -> list[str]:
    links = () if node.source else node.options["links"].get(node.name, ())
    return [soname for soname in links if soname not in node.options["from_conda"]]


def _relevant_licences(node: Node) -> Mapping[str, str]:
    """A library that was measured is not renamed by a change in some other library's entry."""
    known: Mapping[str, str] = node.options["licence_of"]
    if node.product or not node.info.supplied:
        return known
    return {name: each for name in node.info.private if (each := spdx.licence_of(name, known))}


def _whereabouts(source: Source) -> str:
    if source.debian:
        version = source.debian.get("version", source.version)
        place = f"The upstream archive in Debian's source package {source.debian['package']}"
        place += f", version {version}, without Debian's patches"
        for folder, part in source.submodules.items():
            place += f"; {folder} is that of {part.package} in {part.suite} ({part.sha256})"
    elif source.is_remote:
        place = redact(str(replace(source, path=None)))
    else:
        place = "A folder or archive of the builder's own"
        place += f", at or after the commit {source.commit}" if source.commit else ""
    return place + (f" (SHA-256 {source.sha256})." if source.sha256 else ".")


def _purl(node: Node) -> str:
    name = node.options["purl_of"].get(node.name, f"pkg:generic/{node.name}")
    return f"{name}@{quote(node.version, safe='')}"
