"""Listing the software that a build has put into its package."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from rocforge.elf.repack.notices.bom import Part, purl
from rocforge.elf.repack.notices.conda import conda_part, installed_records
from rocforge.elf.repack.notices.owners import Distribution, Owner, owners_of
from rocforge.elf.repack.notices.spdx import all_of, licence_of, reference_to
from rocforge.elf.repack.notices.spec import OWN_LICENCE, OWN_LICENCE_FILE, NoticeSpec
from rocforge.elf.repack.notices.texts import texts_in, texts_of_package
from rocforge.elf.repack.selection import Selection, Tree, licence_folders, licences_in
from rocforge.elf.repack.spec import RepackSpec

_AMDS_FOLDERS = ("/opt/rocm", "/opt/amdgpu")
# The folders of documents that are not named after the file that they cover.
_TEXT_FOLDERS = {"ocml.bc": "*[Dd]evice-[Ll]ibs*"}


@dataclass(frozen=True)
class Taken:
    """A file or folder of the supplier's that was copied or compiled into the package."""

    name: str
    path: Path
    text_folders: Sequence[str]
    """Patterns of the folders of documents that have its licence."""
    is_components: bool = False
    """Whether it belongs to the component itself, and not to something vendored."""


def selected(selection: Selection, repack: RepackSpec) -> Iterator[Taken]:
    own = {name: library.path for name, library in selection.libraries.items()}
    own |= {f"include/{name}": path for name, path in sorted(selection.headers.items())}
    for name, path in (own | dict(selection.data)).items():
        yield Taken(name, path, repack.licences, is_components=True)
    for name, library in selection.private.items():
        yield Taken(name, library.path, (licence_folders(repack, name) or "").split())


def included(patterns: Iterable[str], tree: Tree) -> Iterator[Taken]:
    for pattern in patterns:
        for name, path in tree.glob(["."], pattern):
            yield Taken(name, path, [_TEXT_FOLDERS.get(name, f"*{Path(name).stem}*")])


def supplied_parts(
    taken: Sequence[Taken], spec: NoticeSpec, tree: Tree, root_list: Path | None
) -> list[Part]:
    """Return one part for each system package, and for each thing that is in none."""
    samples = {each.path: [str(tree.inside(f)) for f in samples_of(each.path)] for each in taken}
    owners = owners_of([file for files in samples.values() for file in files], root_list)
    parts: dict[str, Part] = {}
    for each in taken:
        found = {owners[f].name: (owners[f], f) for f in samples[each.path] if f in owners}
        if found:
            new = [_packaged(each, owner, file, spec, tree) for owner, file in found.values()]
        else:  # a compiled component's own files are listed under its source
            new = [] if each.is_components and spec.source else [_unpackaged(each, spec, tree)]
        for part in new:
            parts[part.purl] = _merged(parts[part.purl], part) if part.purl in parts else part
    return list(parts.values())


def source_parts(spec: NoticeSpec, source: Path) -> Iterator[Part]:
    """Yield the source that was compiled, and the libraries that come bundled in it."""
    if not (spec.source and spec.purl):
        return
    texts = texts_in(source, source) | texts_in(source / "debian", source)
    yield Part(spec.component, spec.version, spec.licence, spec.purl, spec.source, texts)
    for pattern in spec.compiled_in.get("source", ()):
        for folder in sorted(source.glob(pattern)):
            name, place = folder.name, folder.relative_to(source)
            is_unused = any(fnmatchcase(name, each) for each in spec.compiled_in.get("unused", ()))
            if not is_unused and (texts := texts_in(folder, source, nested=True)):
                licence = licence_of(name, spec.licence_of) or reference_to(name)
                where = f"The folder {place} in the source of {spec.component}."
                yield Part(name, None, licence, purl("generic", name, None), where, texts)


def host_parts(taken: Sequence[Taken], spec: NoticeSpec, prefix: Path) -> Iterator[Part]:
    """Yield the packages of the host environment that are compiled in, or hold any of `taken`."""
    names = {str(each.path.relative_to(prefix.resolve())): each.name for each in taken}
    for record in installed_records(prefix):
        files = [names[file] for file in record.get("files", ()) if file in names]
        if files or record["name"] in spec.compiled_in.get("conda", ()):
            name = files[0] if files else record["name"]
            licence = licence_of(name, spec.licence_of) or reference_to(name)
            yield replace(conda_part(record, licence, prefix), files=files)


def own_part(text: Path) -> Part:
    """Return the part for code of rocforge's own, whose licence is in the file `text`."""
    source, address = (
        "The folder info/recipe in the conda package.",
        purl("generic", "rocforge", None),
    )
    return Part("rocforge", None, OWN_LICENCE, address, source, {OWN_LICENCE_FILE: text})


def samples_of(path: Path) -> list[Path]:
    """Return a file from each folder below `path`: enough to learn which packages fill it."""
    files = {file.parent: file for file in sorted(path.rglob("*")) if not file.is_dir()}
    return list(files.values()) if path.is_dir() else [path]


def _licence(taken: Taken, spec: NoticeSpec) -> str:
    known = licence_of(Path(taken.name).name, spec.licence_of)
    return known or (spec.licence if taken.is_components else reference_to(taken.name))


def _unpackaged(taken: Taken, spec: NoticeSpec, tree: Tree) -> Part:
    name = spec.component if taken.is_components else taken.name.partition(".so")[0]
    version = spec.version if taken.is_components else None
    return Part(
        name=name,
        version=version,
        licence=_licence(taken, spec),
        purl=purl("generic", name, version),
        source=f"Not known. It came from a machine with ROCm {spec.rocm}, and in no package.",
        texts=dict(licences_in(tree, taken.text_folders)),
        files=[taken.name],
    )


def _packaged(taken: Taken, owner: Owner, file: str, spec: NoticeSpec, tree: Tree) -> Part:
    system, is_amds = Distribution.of_this_system(), file.startswith(_AMDS_FOLDERS)
    upstream = "@".join(filter(None, (owner.source, owner.source_version)))
    address = purl(
        f"{owner.kind}/{'amd' if is_amds else system.name}",
        owner.name,
        owner.version,
        arch=owner.architecture,
        epoch=owner.epoch,
        distro=None if is_amds else f"{system.name}-{system.version}",
        upstream=None if is_amds else upstream,
    )
    return Part(
        name=owner.name,
        version=owner.version,
        licence=_licence(taken, spec),
        purl=address,
        source=_amds_source(owner, spec) if is_amds else _source_package(owner, system),
        texts=texts_of_package(owner, tree) or dict(licences_in(tree, taken.text_folders)),
        files=[taken.name],
        sha256=owner.sha256,
        properties={} if is_amds else _for_scanners(owner),
    )


def _for_scanners(owner: Owner) -> dict[str, str]:
    """Debian's advisories name source packages, for which CycloneDX has no field."""
    if not (owner.source and owner.source_version):
        return {}
    return {
        "aquasecurity:trivy:SrcName": owner.source,
        "aquasecurity:trivy:SrcVersion": owner.source_version,
        "syft:package:metadataType": "dpkg-db-entry",
        "syft:metadata:source": owner.source,
        "syft:metadata:sourceVersion": owner.source_version,
    }


def _amds_source(owner: Owner, spec: NoticeSpec) -> str:
    return (
        f"AMD built its package {owner.name} {owner.version} for ROCm {spec.rocm}. It publishes "
        f"that release's source at https://github.com/ROCm, under the tag rocm-{spec.rocm}."
    )


def _source_package(owner: Owner, system: Distribution) -> str:
    whose = f"{system.name.capitalize()}'s"
    if owner.kind == "rpm":
        return f"{whose} source package {owner.source}."
    if not owner.source:
        return f"The source of {whose} package {owner.name} {owner.version}."
    return f"{whose} source package {owner.source}, version {owner.source_version}."


def _merged(first: Part, second: Part) -> Part:
    return replace(
        first,
        licence=all_of([first.licence, second.licence]),
        texts={**first.texts, **second.texts},
        files=[*first.files, *second.files],
    )
