"""Running installed packages on the real glibc 2.28, which conda-forge has as a sysroot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.conda import tool_environment

SYSROOT = "sysroot_linux-64=2.28"


@dataclass(frozen=True)
class OldGlibc:
    prefix: Path
    """The conda environment that holds the sysroot."""

    @classmethod
    def install(cls, settings: Settings, progress: Progress) -> Self:
        return cls(tool_environment([SYSROOT], settings, progress))

    @property
    def sysroot(self) -> Path:
        return self.prefix / "x86_64-conda-linux-gnu/sysroot"

    @property
    def compiler_flags(self) -> list[str]:
        """Make gcc use this glibc's headers, start files and libraries, and not the system's."""
        return [f"--sysroot={self.sysroot}", f"-B{self.sysroot}/usr/lib64"]

    def command(self, *argv: str | Path) -> list[str | Path]:
        """Return the command that runs a program through this glibc's loader."""
        folder = self.sysroot / "lib64"
        return [folder / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", folder, *argv]
