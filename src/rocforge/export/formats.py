"""The two kinds of export: the torch wheel and the libtorch archive."""

import csv
import email
import os
import re
import shutil
import stat
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.licenses import canonicalize_license_expression
from packaging.requirements import Requirement

from rocforge import __version__
from rocforge.catalog.model import CxxAbi, Profile
from rocforge.elf.glibc import COMPAT_LIBRARY, is_glibc
from rocforge.elf.linkage import is_elf, read_elf, run_paths_to
from rocforge.errors import InputError
from rocforge.export.bundle import (
    LIBTORCH_PACKAGES,
    PRIVATE,
    LibrarySet,
    Package,
    add_hip_alias,
    copy,
    platform_tag,
    system_needs,
)
from rocforge.files import record_hash
from rocforge.pipeline.verification import PackageInfo
from rocforge.progress import Progress
from rocforge.repack import bom
from rocforge.repack.bom import reference_to
from rocforge.repack.notices import conda_part, copy_texts, installed_records
from rocforge.resolve.graph import TargetSet
from rocforge.resolve.identity import is_for_a_release, set_label, wheel_number
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.conda import OldToolchain

# Zipping a folder so that the same files give the same bytes.


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_zip(
    files: Sequence[Path], root: Path, archive: Path, level: int, progress: Progress
) -> None:
    """Files are streamed, and ZIP64 is used where one or all of them are too large without."""
    total, done = sum(path.stat().st_size for path in files), 0
    with zipfile.ZipFile(
        archive, "w", zipfile.ZIP_DEFLATED, compresslevel=level, strict_timestamps=False
    ) as output:
        for count, path in enumerate(files, 1):
            status = path.stat()
            path.chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            os.utime(path, (0, 0))  # becomes 1980, a zip's earliest, in any time zone
            output.write(path, path.relative_to(root))
            done += status.st_size
            progress.advance(count, len(files), "files", done / max(total, 1))


# The licences, sources and bill of materials of an export, from those of the packages in it.

LICENCES = "share/licenses"

# What core metadata before 2.4 says of licences. It may not stand beside License-Expression.
_OLD_FIELDS = re.compile(
    r"(?m)^(License(-File|-Expression)?:|Classifier: License ::).*\n([ \t].*\n)*"
)


def write_notices(
    prefix: Path, packages: Collection[str], top: Path, name: str, version: str
) -> None:
    """Describe an export, laid out in `top`, that has files of these `packages` in `prefix`."""
    folder, components = top / LICENCES, []
    records = [record for record in installed_records(prefix) if record["name"] in packages]
    # libtorch comes first, so that its licence starts the expression.
    for record in sorted(records, key=lambda record: record["name"] != "libtorch"):
        if ((own := prefix / LICENCES / record["name"]) / bom.BOM).is_file():
            shutil.copytree(own, folder / own.name, dirs_exist_ok=True)
            components += bom.read_components(own)
        else:
            part = _whole_package(record, prefix)
            copy_texts(part.texts, folder)
            components.append(part.as_component())
    bom.write_bom(folder, "generic", name, version, components)


def add_to_dist_info(top: Path, info: Path) -> None:
    """Repeat an export's notices where the tools for wheels look for them."""
    shutil.copytree(
        top / LICENCES,
        info / "licenses",
        ignore=shutil.ignore_patterns(bom.BOM),
        dirs_exist_ok=True,
    )
    (info / "sboms").mkdir(exist_ok=True)
    shutil.copyfile(top / LICENCES / bom.BOM, info / "sboms" / bom.BOM)
    texts = sorted(
        p.relative_to(info / "licenses") for p in info.glob("licenses/**/*") if p.is_file()
    )
    fields = [f"License-Expression: {bom.read_licence(top / LICENCES)}\n"]
    fields += [f"License-File: {path}\n" for path in texts]

    head, _, description = (info / "METADATA").read_text("utf-8").partition("\n\n")
    head = _OLD_FIELDS.sub("", head.rstrip("\n") + "\n")
    head = re.sub(
        r"^Metadata-Version: (1\.\d|2\.[0-3])$", "Metadata-Version: 2.4", head, flags=re.M
    )
    (info / "METADATA").write_text("".join([head, *fields, "\n", description]), "utf-8")


def _whole_package(record: Mapping[str, Any], prefix: Path) -> bom.Part:
    try:
        licence: str = canonicalize_license_expression(record.get("license") or "")
    except ValueError:
        licence = reference_to(record["name"])
    part = conda_part(record, licence, prefix)
    if "GCC-exception" in licence:
        # GCC's libraries carry only their exception. The text that it amends comes with libelf.
        for text in sorted((prefix / LICENCES).glob("*/common-licenses/GPL-3"))[:1]:
            part = replace(part, texts={**part.texts, f"{part.name}/GPL-3": text})
    if not is_for_a_release(record["build"]):
        return part
    # rocforge 0.1 made it, and wrote no bill of materials.
    return replace(
        part,
        purl=bom.purl("conda", part.name, part.version, build=record["build"]),
        source=f"The conda package {part.name} names it, in info/recipe/provenance.json.",
    )


# One export in the making, and what its name is made of.


@dataclass(frozen=True)
class Export:
    built: PackageInfo
    targets: TargetSet
    bundle: LibrarySet
    patchelf: Path
    toolchain: OldToolchain
    settings: Settings

    def lay_out(self, folder: Path, name: str) -> None:
        """Lay out the bundle with its notices, which call the export `name`."""
        self.bundle.lay_out(folder, self.targets, self.patchelf)
        add_hip_alias(folder / "lib", self.toolchain, self.settings)
        write_notices(self.bundle.prefix, self.bundle.packages, folder, name, self.version)

    @property
    def version(self) -> str:
        return f"{self.built.subject.version}+rocm{self.built.subject.rocm.release}"

    @property
    def build_tag(self) -> str:
        """Like 100100_gfx90a_h1a2b3c4d. pip takes the highest number, as conda does."""
        packages = sorted(package.sha256 for package in self.bundle.packages.values())
        number = wheel_number(self.built.number, self.targets, self.built.profile)
        words = [str(number), set_label(self.targets)]
        if self.built.cxx_abi is CxxAbi.PRE_CXX11:
            words.append("precxx11")
        if self.built.profile is Profile.QUICK:
            words.append("quick")
        return "_".join([*words, f"h{cache.digest(__version__, packages)[:8]}"])


# The libtorch archive: the bundle in a folder called libtorch, or PyTorch's own part of it.

TOP = "libtorch"


@dataclass(frozen=True)
class Libtorch:
    export: Export
    with_dependencies: bool

    @property
    def name(self) -> str:
        kind = f"{self.export.built.cxx_abi}-abi-shared"
        kind += "-with-deps" if self.with_dependencies else "-without-deps"
        return f"libtorch-{kind}-{self.export.version}-{self.export.build_tag}.zip"

    def lay_out(self, folder: Path) -> list[Path]:
        """Lay out the whole bundle, and return the files that go into the archive."""
        export, top = self.export, folder / TOP
        export.lay_out(top, "libtorch")
        files = files_in(top)
        if not self.with_dependencies:
            own = {top / name for name in export.bundle.libtorch_files}
            own.add(top / PRIVATE / COMPAT_LIBRARY)  # No system has this one.
            for name in LIBTORCH_PACKAGES:
                own.update((top / LICENCES / name).rglob("*"))
            files = [path for path in files if path in own]

        binaries = [path for path in files if is_elf(path)]
        needed = {soname for path in binaries for soname in read_elf(path).needed}
        needed -= {*filter(is_glibc, needed), *(path.name for path in binaries)}
        notes = {
            top / "build-version": [export.version],
            top / "needs.txt": sorted(needed),
            top / "minimum-versions.txt": system_needs(map(read_elf, binaries)),
        }
        for path, lines in notes.items():
            path.write_text("".join(f"{line}\n" for line in lines))
        return [*files, *notes]


# The torch wheel: the conda package's Python files, with the bundle where its links were.

_OF_AN_INSTALLER = re.compile(r".*\.(pyc|dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json))")


def python_files(prefix: Path, pytorch: Package) -> dict[str, Path]:
    """By their names in the wheel. Links lead to libtorch's files, which the bundle brings."""
    names = {name.partition("/site-packages/")[2]: prefix / name for name in pytorch.files}
    return {
        name: path
        for name, path in names.items()
        if name and not path.is_symlink() and not _OF_AN_INSTALLER.fullmatch(name)
    }


@dataclass(frozen=True)
class Wheel:
    export: Export

    @property
    def name(self) -> str:
        return f"torch-{self.export.version}-{self.export.build_tag}-{self.tag}.whl"

    @property
    def tag(self) -> str:
        selection = self.export.bundle.selection
        binaries = [lib.elf for lib in (*selection.libraries.values(), *selection.private.values())]
        binaries += map(read_elf, filter(is_elf, self._files.values()))
        minor = int(str(self.export.built.python).partition(".")[2])
        return f"cp3{minor}-cp3{minor}{'m' if minor < 8 else ''}-{platform_tag(binaries)}"

    @property
    def requirements(self) -> list[Requirement]:
        metadata = email.message_from_bytes(self._files[f"{self._old_info}/METADATA"].read_bytes())
        return list(map(Requirement, metadata.get_all("Requires-Dist", [])))

    def lay_out(self, folder: Path) -> list[Path]:
        """Return the files in the order for the archive, where the metadata comes last."""
        export, torch = self.export, folder / "torch"
        info, old_info = folder / f"torch-{export.version}.dist-info", self._old_info
        export.lay_out(torch, "torch")
        for name, source in self._files.items():
            copy(source, path := folder / name.replace(old_info, info.name))
            if is_elf(path):
                run_paths = run_paths_to([torch / "lib", torch / PRIVATE], path)
                export.bundle.link(path, run_paths, export.patchelf)

        _set_line(torch / "version.py", "__version__ = ", repr(export.version))
        _set_line(info / "METADATA", "Version: ", export.version)
        add_to_dist_info(torch, info)
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: rocforge ({__version__})\nRoot-Is-Purelib: false\n"
            f"Build: {export.build_tag}\nTag: {self.tag}\n"
        )
        files = sorted(files_in(folder), key=lambda path: path.is_relative_to(info))
        _write_record(files, folder, info / "RECORD")
        return [*files, info / "RECORD"]

    @property
    def _files(self) -> dict[str, Path]:
        return python_files(self.export.bundle.prefix, self.export.bundle.packages["pytorch"])

    @property
    def _old_info(self) -> str:
        for name in self._files:
            if re.fullmatch(r"torch-[^/]+\.dist-info/METADATA", name):
                return name.partition("/")[0]
        raise InputError(f"{self.export.built.path.name} has no dist-info.", "Build it again.")


def _set_line(path: Path, start: str, value: str) -> None:
    text = path.read_text(encoding="utf-8")
    path.write_text(re.sub(rf"(?m)^{start}.*", start + value, text, count=1), encoding="utf-8")


def _write_record(files: Sequence[Path], folder: Path, record: Path) -> None:
    with record.open("w", newline="", encoding="utf-8") as stream:
        rows = csv.writer(stream, lineterminator="\n")
        for path in files:
            rows.writerow([path.relative_to(folder), record_hash(path), path.stat().st_size])
        rows.writerow([record.relative_to(folder), "", ""])
