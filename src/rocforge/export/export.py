"""One export in the making, and what its name is made of."""

from dataclasses import dataclass
from pathlib import Path

from rocforge import __version__
from rocforge.catalog.model import CxxAbi, Profile
from rocforge.catalog.targets import set_label
from rocforge.export.bundle import Bundle
from rocforge.export.hip_alias import add_hip_alias
from rocforge.export.notices import write_notices
from rocforge.pipeline.package_info import PackageInfo
from rocforge.resolve.naming import wheel_number
from rocforge.resolve.request import TargetSet
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.old_toolchain import OldToolchain


@dataclass(frozen=True)
class Export:
    built: PackageInfo
    targets: TargetSet
    bundle: Bundle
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
