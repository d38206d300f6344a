"""What a finished package says about itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import CxxAbi, Profile, Supplier, System
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion
from rocforge.channel.folder import add_to_folder
from rocforge.channel.records import SUBDIR, read_about, read_record
from rocforge.channel.repodata import REPODATA
from rocforge.errors import InputError
from rocforge.recipe.provenance import FORMAT
from rocforge.verify.smoke import TestedProduct

_UNDER = ("rocforge-", "rocm-", "magma-rocm", "miopen-rocm", "libtorch-", "pytorch-")


@dataclass(frozen=True)
class PackageInfo:
    path: Path
    spec: str
    depends: tuple[str, ...]
    supplier: Supplier
    system: System
    subject: TestedProduct
    """Its `product` is the component, which need not be a product."""
    number: int
    python: str | None
    profile: Profile
    cxx_abi: CxxAbi
    glibc_of_rocm: str | None
    """The floor of the ROCm packages under this one, where that is known."""

    @classmethod
    def read(cls, path: Path) -> Self:
        record = read_record(path)
        try:
            provenance = read_about(path)["extra"]["rocforge"]
            if provenance["format"] > FORMAT:
                raise InputError(f"{path.name} is from a newer rocforge.", "Upgrade rocforge.")
            rocm = RocmVersion.parse(provenance["rocm"])
            targets = [GpuTarget.parse(target) for target in provenance["targets"]]
            unlisted = System(provenance["os"], family="", glibc="")
            # A package that records no floor is from before floors were lowered.
            release = load_catalog().release(rocm, Supplier(provenance["supplier"]))
            return cls(
                path=path.resolve(),
                spec="{name} =={version} {build}".format_map(record),
                depends=tuple(record["depends"]),
                supplier=Supplier(provenance["supplier"]),
                system=load_catalog().systems.get(unlisted.name, unlisted),
                subject=TestedProduct(provenance["component"], record["version"], rocm, targets),
                number=record["build_number"],
                python=provenance["python"],
                profile=Profile(provenance["profile"]),
                cxx_abi=CxxAbi(provenance.get("cxx_abi", CxxAbi.CXX11)),
                glibc_of_rocm=provenance.get("glibc_below", release and release.glibc),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path.name} is not a library that `rocforge build` made.",
                "Name one such as magma-rocmX.Y; `rocforge audit` takes any package.",
            ) from error


def channel_of(package: Path, spare: Path) -> Path:
    """The channel that `package` lies in, or else one made at `spare` of the packages beside it."""
    if package.parent.name == SUBDIR and (package.parent / REPODATA).is_file():
        return package.parents[1]
    under = (path for start in _UNDER for path in sorted(package.parent.glob(f"{start}*.conda")))
    add_to_folder(spare, list(dict.fromkeys([package, *under])))
    return spare
