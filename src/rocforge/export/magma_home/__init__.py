"""Putting MAGMA where PyTorch's build looks for it, so that it works there without conda."""

from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from rocforge.catalog.model import Supplier
from rocforge.errors import InputError, MachineError
from rocforge.export.magma_home.bundle import bundle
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
from rocforge.verify.smoke import libraries, require_passed, run_suite
from rocforge.verify.smoke.environment import TestEnvironment, clean_system

_FROM_OUR_CHANNEL = ("rocforge-", "rocm-")


def install(location: str, prefix: Path, settings: Settings, progress: Progress) -> Path:
    """Return MAGMA_HOME. What was there stays until the new one has been proven."""
    home = prefix / "magma"
    _require_replaceable(home)
    with in_use(settings), workspace(settings) as place:
        built, channel = _obtain(location, place.folder, settings, progress)
        rocm = rocm_in(prefix, built)
        sandbox, glibc = _where_it_runs(built, rocm, settings, progress)

        environment, unpacked = place.folder / "environment", place.folder / "package"
        with progress.step(f"Gathering what {built.path.name} needs"):
            ours = _install_needs(built, rocm, channel, environment, glibc, settings)
            unpacked.mkdir()
            unpack(built.path, unpacked)
        patchelf = tool_environment([PATCHELF], settings, progress) / "bin/patchelf"
        with swapping(home, progress) as draft:
            bundle(unpacked, environment, ours, rocm, draft, patchelf)
            with progress.step("Linking and running a program through MAGMA_HOME"):
                programs = place.folder / "programs"
                programs.mkdir()
                _prove(TestEnvironment(draft, programs, sandbox), built, rocm, progress)
    return home


def _require_replaceable(home: Path) -> None:
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder.", "Choose another --prefix.")
    is_magma = any(home.glob("lib*/libmagma*")) or any(home.glob("include/magma*.h"))
    if home.is_dir() and any(home.iterdir()) and not is_magma:
        raise InputError(f"{home} holds something other than MAGMA.", "Move it away first.")


def _obtain(
    location: str, folder: Path, settings: Settings, progress: Progress
) -> tuple[PackageInfo, str | Path]:
    """The package, and the channel that it lies in."""
    url = urlsplit(location.strip())
    channel: str | Path
    if url.scheme:
        sha256 = url.fragment.removeprefix("sha256=") or None
        built = PackageInfo.read(
            fetch(urlunsplit(url._replace(fragment="")), sha256, settings, progress)
        )
        channel = urlunsplit(url._replace(path=url.path.rsplit("/", 2)[0], query="", fragment=""))
    else:
        built = PackageInfo.read(Path(location).expanduser())
        channel = channel_of(built.path, folder / "channel")
    if built.subject.product != "magma":
        raise InputError(f"{built.path.name} is not MAGMA.", "Name a magma-rocmX.Y package.")
    return built, channel


def _where_it_runs(
    built: PackageInfo, rocm: HostRocm | None, settings: Settings, progress: Progress
) -> tuple[Sandbox, str | None]:
    floors = [spec.split(">=")[1] for spec in built.depends if spec.startswith("__glibc >=")]
    needed = max([built.glibc_of_rocm if not rocm else "0", *floors], key=_numbers)
    if _numbers(needed) <= _numbers(host_glibc()):
        return HostSandbox(), None
    cause = f"{built.path.name} needs glibc {needed}, and this machine has {host_glibc()}."
    if rocm or built.supplier is Supplier.LOCAL:
        raise MachineError(cause, "Build MAGMA here, with SUPPLIER=local.")
    progress.note(f"warning: {cause} It is tested in a root that has it, and runs only in such.")
    return clean_system(built.supplier, built.system, settings, progress)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.partition(",")[0].split(".")]


def _install_needs(
    built: PackageInfo,
    rocm: HostRocm | None,
    channel: str | Path,
    environment: Path,
    glibc: str | None,
    settings: Settings,
) -> list[str]:
    """Make a conda environment to take libraries from; return the files of ROCm's packages."""
    skipped = ("__", *_FROM_OUR_CHANNEL) if rocm else ("__",)
    specs = [spec for spec in built.depends if not spec.startswith(skipped)]
    channels = ["conda-forge"] if rocm else [channel, "conda-forge"]
    try:
        records = create_environment(environment, specs, channels, settings, glibc=glibc)
    except UnsolvableError as error:
        raise MachineError(
            error.cause,
            f"Give a --prefix that holds ROCm {built.subject.rocm.release}, "
            "or a package that lies in its channel, beside the rocforge-* ones.",
        ) from error
    ours = (record for record in records if record.name.normalized.startswith(_FROM_OUR_CHANNEL))
    return [str(file) for record in ours for file in record.files or ()]


def _prove(
    room: TestEnvironment, built: PackageInfo, rocm: HostRocm | None, progress: Progress
) -> None:
    flags = [f"-I{room.prefix}/include", f"-L{room.prefix}/lib", *(rocm.flags if rocm else ())]
    outcomes = run_suite("magma", magma.checks(room, built.subject, flags), progress)
    if not rocm:
        outcomes += run_suite(
            "load", libraries.load(room, [room.prefix / "lib/libmagma.so"]), progress
        )
    require_passed(outcomes, "Nothing was changed.")
