"""conda-forge's gcc 9 with the real glibc 2.28, which is what its compilers have as a sysroot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.conda import tool_environment

OLD_GLIBC = (2, 28)
OLD_TOOLCHAIN = ("gcc_impl_linux-64 9.*", "sysroot_linux-64 2.28.*")
_TRIPLE = "x86_64-conda-linux-gnu"


@dataclass(frozen=True)
class OldToolchain:
    prefix: Path
    """The conda environment that holds it."""

    @classmethod
    def install(cls, settings: Settings, progress: Progress) -> Self:
        return cls(tool_environment(OLD_TOOLCHAIN, settings, progress))

    @property
    def gcc(self) -> Path:
        return self.prefix / "bin" / f"{_TRIPLE}-gcc"

    @property
    def ld(self) -> Path:
        return self.prefix / "bin" / f"{_TRIPLE}-ld"

    def command(self, *argv: str | Path, with_gcc_libraries: bool = False) -> list[str]:
        """Return the command that runs a program through the old glibc's loader.

        With `with_gcc_libraries`, the program finds conda-forge's libstdc++ and libgcc_s.
        """
        lib = self.prefix / _TRIPLE / "sysroot/lib64"
        path = f"{lib}:{self.prefix / 'lib'}" if with_gcc_libraries else lib
        loader = [lib / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", path]
        return list(map(str, [*loader, *argv]))
