"""The whole way from a conda package to a proven export."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rocforge.catalog.model import Profile
from rocforge.drafts import draft_in
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.errors import InputError
from rocforge.export.archive import write_zip
from rocforge.export.bundle import Bundle, Package
from rocforge.export.export import Export
from rocforge.export.libtorch import Libtorch
from rocforge.export.manylinux import system_needs
from rocforge.export.verification import ExportVerifier
from rocforge.export.wheel import Wheel, python_files
from rocforge.files import link_or_copy, sha256_of
from rocforge.ownership import note_of_move, put_in_place
from rocforge.pipeline.package_info import PackageInfo, channel_of
from rocforge.progress import Progress
from rocforge.resolve.request import TargetSet
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.conda import (
    PATCHELF,
    UnsolvableError,
    create_environment,
    tool_environment,
)
from rocforge.system.housekeeping import in_use
from rocforge.system.old_toolchain import OldToolchain
from rocforge.system.workspace import workspace
from rocforge.verify.report import read_report, write_report

# Not MKL, which opens its kernels by name at run time, where no closure would find them.
_BLAS = "libblas * *openblas"
# Nothing in the environment is run, so it can be solved for a machine that has any glibc.
_ANY_GLIBC = "2.99"
# Laid out, zipped, and unpacked again to be verified.
_COPIES = 3


def export(
    built: PackageInfo,
    form: Callable[[Export], Wheel | Libtorch],
    targets: TargetSet,
    output: Path,
    settings: Settings,
    progress: Progress,
) -> Path:
    """Return the archive, which is in `output` with its report."""
    with in_use(settings), workspace(settings) as place:
        with progress.step(f"Gathering what {built.path.name} needs"):
            bundle = _gather(built, place.folder.resolve(), settings)
        patchelf = tool_environment([PATCHELF], settings, progress) / "bin/patchelf"
        targets = targets or tuple(built.subject.targets)
        toolchain = OldToolchain.install(settings, progress)
        draft = form(Export(built, targets, bundle, patchelf, toolchain, settings))
        if _is_proven(result := output / draft.name):
            progress.note(f"==> {draft.name} is already made and tested")
            return result

        cache.require_space(place.folder, _COPIES * _size(bundle), "Exporting")
        laid_out, archive = place.folder / "laid-out", place.folder / "archive" / draft.name
        archive.parent.mkdir()
        with progress.step(f"Writing {draft.name}"):
            level = 1 if built.profile is Profile.QUICK else 6
            files = draft.lay_out(laid_out)
            write_zip(files, laid_out, archive, level, progress)
            needs = system_needs(map(read_elf, filter(is_elf, files)))
            progress.note(f"    the system must provide {', '.join(needs)}")
        with progress.step("Testing it"):
            verifier = ExportVerifier(
                draft.export, archive, place.folder / "test", settings, progress
            )
            if isinstance(draft, Wheel):
                report = verifier.of_wheel(draft)
            else:
                report = verifier.of_libtorch(draft, laid_out)
        with draft_in(output) as copy:
            link_or_copy(archive, copy)
            if moved := put_in_place(copy, result):
                progress.note(note_of_move(moved))
        write_report(result, report)
    return result


def _gather(built: PackageInfo, folder: Path, settings: Settings) -> Bundle:
    prefix = folder / "environment"
    channels: Sequence[str | Path] = [channel_of(built.path, folder / "channel"), "conda-forge"]
    try:
        # Libraries that name their own data, as libdrm does, then look where a system has it.
        records = create_environment(
            prefix, [built.spec, _BLAS], channels, settings, glibc=_ANY_GLIBC, as_if_in="/usr"
        )
    except UnsolvableError as error:
        raise InputError(error.cause, "Name a package that lies in its channel.") from error
    installed = {
        record.name.normalized: Package(
            name=record.name.normalized,
            sha256=(record.sha256 or b"").hex(),
            files=[str(file) for file in record.files or ()],
        )
        for record in records
    }
    python = python_files(prefix, installed["pytorch"]) if built.python else {}
    return Bundle.of(prefix, installed.values(), list(filter(is_elf, python.values())))


def _size(bundle: Bundle) -> int:
    names = (name for package in bundle.packages.values() for name in package.files)
    return sum((bundle.prefix / name).lstat().st_size for name in names)


def _is_proven(archive: Path) -> bool:
    try:
        report = read_report(archive)
    except InputError:
        return False
    return bool(report and archive.is_file() and report.sha256 == sha256_of(archive))
