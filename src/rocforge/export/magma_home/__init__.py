"""Putting MAGMA where PyTorch's build looks for it, so that it works there without conda."""

import os
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from rocforge import ownership
from rocforge.catalog.model import Supplier
from rocforge.elf.glibc import dotted, parse_glibc
from rocforge.elf.lower_glibc import COMPAT_PACKAGE
from rocforge.elf.minimum_versions import required_glibc
from rocforge.errors import InputError, MachineError
from rocforge.export.magma_home.bundle import bundle
from rocforge.export.magma_home.compat import compile_compat
from rocforge.export.magma_home.host_rocm import HostRocm, rocm_in
from rocforge.export.magma_home.swap import swapping
from rocforge.pipeline.package_info import PackageInfo, channel_of
from rocforge.products.magma import checks as magma
from rocforge.progress import Progress
from rocforge.roots.sandbox import HostSandbox, Sandbox
from rocforge.settings import Settings
from rocforge.system.archives import unpack
from rocforge.system.conda import PATCHELF, UnsolvableError, create_environment, tool_environment
from rocforge.system.download import fetch
from rocforge.system.host import host_glibc
from rocforge.system.housekeeping import in_use
from rocforge.system.workspace import workspace
from rocforge.verify.smoke import libraries, old_glibc, require_passed, run_suite
from rocforge.verify.smoke.environment import TestEnvironment, clean_system

_FROM_OUR_CHANNEL = ("rocforge-", "rocm-")
_SIGNS_OF_A_CHECKOUT = (".git", ".hg", "CMakeLists.txt", "Makefile")


def install(location: str, prefix: Path, settings: Settings, progress: Progress) -> Path:
    """Return MAGMA_HOME. What was there stays until the new one has passed its test."""
    home = prefix / "magma"
    require_replaceable(home)
    with in_use(settings), workspace(settings) as place:
        package, channel = _obtain(location, place.folder, settings, progress)
        rocm = rocm_in(prefix, package)
        sandbox, glibc = _where_it_runs(package, rocm, settings, progress)

        environment, unpacked = place.folder / "environment", place.folder / "package"
        with progress.step(f"Gathering what {package.path.name} needs"):
            ours = _install_needs(package, rocm, channel, environment, glibc, settings)
            if rocm and any(spec.startswith(COMPAT_PACKAGE) for spec in package.depends):
                compile_compat(environment, place.folder, settings, progress)
            unpacked.mkdir()
            unpack(package.path, unpacked)
        patchelf = tool_environment([PATCHELF], settings, progress) / "bin/patchelf"
        with swapping(home, progress) as draft:
            bundle(unpacked, environment, ours, rocm, draft, patchelf)
            with progress.step("Linking and running a program through MAGMA_HOME"):
                programs = place.folder / "programs"
                programs.mkdir()
                _verify(
                    TestEnvironment(draft, programs, sandbox), package, rocm, settings, progress
                )
    return home


def require_replaceable(home: Path) -> None:
    """Refuse, before any work, a `home` that holds anything but an installed MAGMA."""
    ownership.require_folder(home, "Choose another --prefix.")
    next_step = "Move it away, or choose another --prefix."
    if any(os.path.lexists(home / name) for name in _SIGNS_OF_A_CHECKOUT):
        raise InputError(f"{home} is a source tree, not an installed MAGMA.", next_step)
    is_magma = ownership.has_manifest(home) or any(home.glob("lib*/libmagma*"))
    if not is_magma and any(ownership.files_in(home)):
        raise InputError(f"{home} holds something other than MAGMA.", next_step)


def _obtain(
    location: str, folder: Path, settings: Settings, progress: Progress
) -> tuple[PackageInfo, str | Path]:
    """The package, and the channel that it lies in."""
    url = urlsplit(location.strip())
    channel: str | Path
    if url.scheme:
        sha256 = url.fragment.removeprefix("sha256=") or None
        package = PackageInfo.read(
            fetch(urlunsplit(url._replace(fragment="")), sha256, settings, progress)
        )
        channel = urlunsplit(url._replace(path=url.path.rsplit("/", 2)[0], query="", fragment=""))
    else:
        package = PackageInfo.read(Path(location).expanduser())
        channel = channel_of(package.path, folder / "channel")
    if package.subject.product != "magma":
        raise InputError(f"{package.path.name} is not MAGMA.", "Name a magma-rocmX.Y package.")
    return package, channel


def _where_it_runs(
    package: PackageInfo, rocm: HostRocm | None, settings: Settings, progress: Progress
) -> tuple[Sandbox, str | None]:
    needed = required_glibc(package.depends)
    if not rocm and package.glibc_of_rocm:
        needed = max(needed, parse_glibc(package.glibc_of_rocm))
    if needed <= tuple(map(int, host_glibc().split("."))):
        return HostSandbox(), None
    cause = (
        f"{package.path.name} needs glibc {dotted(needed)}, and this machine has {host_glibc()}."
    )
    if rocm or package.supplier is Supplier.LOCAL:
        raise MachineError(cause, "Build MAGMA here, with SUPPLIER=local.")
    progress.note(f"warning: {cause} It is tested in a root that has it, and runs only in such.")
    return clean_system(package.supplier, package.system, settings, progress)


def _install_needs(
    package: PackageInfo,
    rocm: HostRocm | None,
    channel: str | Path,
    environment: Path,
    glibc: str | None,
    settings: Settings,
) -> list[str]:
    """Make a conda environment to take libraries from; return the files of ROCm's packages."""
    skipped = ("__", *_FROM_OUR_CHANNEL) if rocm else ("__",)
    specs = [spec for spec in package.depends if not spec.startswith(skipped)]
    channels = ["conda-forge"] if rocm else [channel, "conda-forge"]
    try:
        records = create_environment(environment, specs, channels, settings, glibc=glibc)
    except UnsolvableError as error:
        raise MachineError(
            error.cause,
            f"Give a --prefix that holds ROCm {package.subject.rocm.release}, "
            "or a package that lies in its channel, beside the rocforge-* ones.",
        ) from error
    ours = (record for record in records if record.name.normalized.startswith(_FROM_OUR_CHANNEL))
    return [str(file) for record in ours for file in record.files or ()]


def _verify(
    environment: TestEnvironment,
    package: PackageInfo,
    rocm: HostRocm | None,
    settings: Settings,
    progress: Progress,
) -> None:
    flags = [
        f"-I{environment.prefix}/include",
        f"-L{environment.prefix}/lib",
        *(rocm.flags if rocm else ()),
    ]
    outcomes = run_suite("magma", magma.checks(environment, package.subject, flags), progress)
    if not rocm:
        library = [environment.prefix / "lib/libmagma.so"]
        outcomes += run_suite("load", libraries.load(environment, library), progress)
        on_old_glibc = old_glibc.checks(environment, library, settings, progress)
        outcomes += run_suite(old_glibc.TITLE, on_old_glibc, progress)
    require_passed(outcomes, "Nothing was changed.")
