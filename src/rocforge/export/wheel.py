"""The torch wheel: the conda package's Python files, with the bundle where its links were."""

import base64
import csv
import email
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from rocforge import __version__
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.errors import InputError
from rocforge.export.archive import files_in
from rocforge.export.bundle import PRIVATE, Package, copy
from rocforge.export.export import Export
from rocforge.export.manylinux import platform_tag
from rocforge.export.notices import add_to_dist_info
from rocforge.files import sha256_of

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
                steps = (os.path.relpath(torch / lib, path.parent) for lib in ("lib", PRIVATE))
                run_paths = [f"$ORIGIN/{step}".removesuffix("/.") for step in steps]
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
            digest = base64.urlsafe_b64encode(bytes.fromhex(sha256_of(path))).decode().rstrip("=")
            rows.writerow([path.relative_to(folder), f"sha256={digest}", path.stat().st_size])
        rows.writerow([record.relative_to(folder), "", ""])
