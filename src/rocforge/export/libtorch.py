"""The libtorch archive: the bundle in a folder called libtorch, or PyTorch's own part of it."""

from dataclasses import dataclass
from pathlib import Path

from rocforge.elf.glibc import is_glibc
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.elf.lower_glibc import COMPAT_LIBRARY
from rocforge.export.archive import files_in
from rocforge.export.bundle import PRIVATE
from rocforge.export.export import Export
from rocforge.export.manylinux import system_needs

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
            own = {top / name for name in export.bundle.packages["libtorch"].files}
            own.add(top / PRIVATE / COMPAT_LIBRARY)  # No system has this one.
            licences = top / "share/licenses/libtorch"
            files = [path for path in files if path in own or path.is_relative_to(licences)]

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
