"""Listing the software that a build has put into its package, with its licences and sources."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, Self

from rocforge.repack.bom import (
    BOM,
    Part,
    all_of,
    licence_of,
    operating_system,
    purl,
    read_components,
    reference_to,
    write_bom,
)
from rocforge.repack.owners import Distribution, Owner, owners_of
from rocforge.repack.selection import (
    RepackSpec,
    Selection,
    Tree,
    is_licence_name,
    licence_folders,
    licences_in,
)

FILE = "notices.json"
OWN_LICENCE = "BSD-3-Clause"
OWN_LICENCE_FILE = "LICENSE.rocforge"
"""A recipe has this file if its package holds code of rocforge's own."""

# Debian's copyright files only refer to the texts that many packages share.
_COMMON = "/usr/share/common-licenses"
# Such as common-licenses/GPL-2 or common-licenses/{MPL-1.1,GPL-2}.
_REFERENCE = re.compile(r"common-licenses/\{?([\w.,+-]+)")
_MOST_NESTED_FOLDERS = 4
_AMDS_FOLDERS = ("/opt/rocm", "/opt/amdgpu")
# The folders of documents that are not named after the file that they cover.
_TEXT_FOLDERS = {"ocml.bc": "*[Dd]evice-[Ll]ibs*"}


@dataclass(frozen=True)
class NoticeSpec:
    """What a recipe knows of its package before it is built: its notices.json."""

    package: str
    version: str
    component: str
    licence: str
    """The component's own licence, as an SPDX expression."""
    rocm: str
    licence_of: Mapping[str, str]
    """The licences of whatever else it may hold, by patterns of their names."""
    source: str | None = None
    """A sentence that says what was compiled. None if the supplier's files are repackaged."""
    purl: str | None = None
    compiled_in: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Where the compile takes other people's code from. See recipes/licences.toml."""

    def to_json(self) -> str:
        return json.dumps(self, default=vars, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


def texts_of_package(owner: Owner, tree: Tree) -> dict[str, Path]:
    listed = [f for f in owner.files if re.search("/(doc|licenses)/", f)]
    # A package's folder of documents is often a link to another's.
    paths = [*map(PurePath, listed), PurePath("/usr/share/doc", owner.name, "copyright")]
    found = {path.name: tree.resolve(path) for path in paths if is_licence_name(path.name)}
    return {f"{owner.name}/{name}": path for name, path in found.items() if path.is_file()}


def texts_in(folder: Path, base: Path, *, nested: bool = False) -> dict[str, Path]:
    """Return the texts in a folder of source, by their paths below `base`."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if not nested or len(Path(parent).relative_to(folder).parts) >= _MOST_NESTED_FOLDERS:
            folders.clear()
        for path in (Path(parent, name) for name in files if is_licence_name(name)):
            if path.is_file():
                found[str(path.relative_to(base))] = path
    return dict(sorted(found.items()))


def common_texts(texts: Iterable[Path], tree: Tree) -> Mapping[str, Path]:
    names = {name for path in texts for name in _references(path)}
    if names & {"LGPL", "LGPL-3"}:
        names.add("GPL-3")  # the LGPL's text holds only what it adds to that
    found = {name: tree.resolve(PurePath(_COMMON, name)) for name in sorted(names)}
    return {f"common-licenses/{name}": path for name, path in found.items() if path.is_file()}


def copy_texts(texts: Mapping[str, Path], folder: Path) -> None:
    for name, path in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def _references(text: Path) -> Iterator[str]:
    for names in _REFERENCE.findall(text.read_text("utf-8", "replace")):
        yield from (name.rstrip(".") for name in names.split(","))


def installed_records(prefix: Path) -> Iterator[dict[str, Any]]:
    return (json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json")))


def conda_part(record: Mapping[str, Any], licence: str, prefix: Path) -> Part:
    """`record` is its file in the conda-meta folder of `prefix`."""
    name, version, build = record["name"], record["version"], record["build"]
    info = Path(record.get("extracted_package_dir") or "/nowhere", "info")
    packed = {str(p.relative_to(info / "licenses")): p for p in info.glob("licenses/**/*")}
    installed = {
        file.removeprefix("share/licenses/").removeprefix(f"{name}/"): prefix / file
        for file in record.get("files", ())
        if file.startswith("share/licenses/")
    }
    return Part(
        name=name,
        version=version,
        licence=licence,
        purl=purl("conda", name, version, build=build, channel="conda-forge"),
        source=f"The recipe in conda-forge's package {name}-{version}-{build} names it."
        + _feedstock(info),
        texts={f"{name}/{k}": p for k, p in sorted((installed | packed).items()) if p.is_file()},
        sha256=record.get("sha256"),
    )


def _feedstock(info: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        extra = json.loads((info / "about.json").read_bytes())["extra"]
        return f" That recipe is commit {extra['sha']} of {extra['remote_url']}."
    return ""


@dataclass(frozen=True)
class Taken:
    """A file or folder of the supplier's that was copied or compiled into the package."""

    name: str
    path: Path
    text_folders: Sequence[str]
    """Patterns of the folders of documents that have its licence."""
    is_own: bool = False
    """Whether it belongs to the component itself, and not to something vendored."""


def selected(selection: Selection, repack: RepackSpec) -> Iterator[Taken]:
    own = {name: library.path for name, library in selection.libraries.items()}
    own |= {f"include/{name}": path for name, path in sorted(selection.headers.items())}
    for name, path in (own | dict(selection.data)).items():
        yield Taken(name, path, repack.licences, is_own=True)
    for name, program in selection.programs.items():
        yield Taken(f"bin/{name}", program.path, [name], is_own=True)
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
            new = [] if each.is_own and spec.source else [_unpackaged(each, spec, tree)]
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
    return known or (spec.licence if taken.is_own else reference_to(taken.name))


def _unpackaged(taken: Taken, spec: NoticeSpec, tree: Tree) -> Part:
    name = spec.component if taken.is_own else taken.name.partition(".so")[0]
    version = spec.version if taken.is_own else None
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


def write_notices(taken: Iterable[Taken] = ()) -> None:
    """Describe the package that is being built, which holds `taken` of the supplier's files.

    A further call adds to that. The rest comes from the build script's environment, in which
    ROOT_PACKAGES names the list of a build root's packages, since a root has no dpkg database.
    """
    recipe, source, prefix = (Path(os.environ[n]) for n in ("RECIPE_DIR", "SRC_DIR", "PREFIX"))
    tree = Tree(Path(os.environ.get("ROCM_PATH", "/opt/rocm")))
    root_list = Path(os.environ["ROOT_PACKAGES"]) if "ROOT_PACKAGES" in os.environ else None
    spec = NoticeSpec.from_json((recipe / FILE).read_text())
    taken = [*taken, *included(spec.compiled_in.get("system", ()), tree)]
    from_host = [each for each in taken if each.path.is_relative_to(prefix.resolve())]
    parts = [
        *source_parts(spec, source),
        *supplied_parts([each for each in taken if each not in from_host], spec, tree, root_list),
        *host_parts(from_host, spec, prefix),
    ]
    if (text := recipe / OWN_LICENCE_FILE).is_file():
        parts.append(own_part(text))

    folder = prefix / "share/licenses" / spec.package
    texts = {name: path for part in parts for name, path in part.texts.items()}
    copy_texts({**texts, **common_texts(texts.values(), tree)}, folder)
    components = read_components(folder) if (folder / BOM).is_file() else []
    components += [part.as_component() for part in parts]
    if any("distro=" in part.purl for part in parts):
        system = Distribution.of_this_system()
        components.append(operating_system(system.name, system.version))
    write_bom(folder, "conda", spec.package, spec.version, components)
    shutil.copytree(folder, source / "licences", dirs_exist_ok=True)  # the recipe's license_file
    for part in parts:
        if not part.texts:
            print(f"warning: No licence text came with {part.name}.")
