"""A place with nothing but the packages under test, and a way to run programs in it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.catalog.model import Supplier, System
from rocforge.errors import CheckFailedError, InputError
from rocforge.progress import Progress
from rocforge.roots.root import ensure_root
from rocforge.roots.sandbox import Bubblewrap, HostSandbox, Sandbox
from rocforge.settings import Settings
from rocforge.suppliers.provide import SYSTEM_PATH, root_spec
from rocforge.system.conda import UnsolvableError, create_environment

_ROOT_PACKAGES = ["g++", "libc6-dev"]
_GPU_SETTINGS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION")
_SECONDS_ALLOWED = 1800


class ProgramFailedError(CheckFailedError):
    """A program in the room did not compile or did not succeed."""


@dataclass(frozen=True)
class Installed:
    sha256: str
    files: frozenset[str]
    is_ours: bool

    def holds(self, path: str) -> bool:
        return any(file == path or file.startswith(f"{path}/") for file in self.files)


@dataclass(frozen=True)
class TestEnvironment:
    __test__ = False  # for pytest, which goes by the name

    prefix: Path
    folder: Path
    """For the programs and whatever they write."""
    sandbox: Sandbox
    packages: Mapping[str, Installed] = field(default_factory=dict)
    launcher: Sequence[str] = ()
    """Goes before each program that is tested, to run it on a node with a GPU."""

    def run(
        self, *argv: str | Path, env: Mapping[str, str] | None = None, launched: bool = True
    ) -> str:
        """The program's standard output."""
        path = SYSTEM_PATH if self.sandbox.root != Path("/") else os.environ.get("PATH", "")
        environment = {
            **{name: os.environ[name] for name in _GPU_SETTINGS if name in os.environ},
            "PATH": path,
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            **(env or {}),
        }
        command = self.sandbox.wrap(
            [str(word) for word in argv],
            env=environment,
            cwd=self.folder,
            writable=[self.folder],
            readable=[self.prefix],
            gpu=True,
        )
        name = Path(argv[0]).name
        try:
            result = subprocess.run(
                [*(self.launcher if launched else ()), *command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS_ALLOWED,
                check=False,
            )
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is not a program.", "Check --launcher.") from error
        except subprocess.TimeoutExpired as error:
            raise ProgramFailedError(f"{name} ran for over {_SECONDS_ALLOWED} s") from error
        if result.returncode:
            lines = result.stderr.strip().splitlines()
            telling = (line for line in lines if "error" in line.lower() or "undefined" in line)
            reason = next(telling, lines[-1] if lines else f"exit status {result.returncode}")
            raise ProgramFailedError(f"{name} failed: {reason.strip()[:600]}")
        return result.stdout

    def compile(self, source: Path, *flags: str, compiler: str = "gcc") -> Path:
        copy, program = self.folder / source.name, self.folder / source.stem
        copy.write_bytes(source.read_bytes())
        self.run(compiler, copy, "-o", program, *flags, launched=False)
        return program

    def flags_for(self, *libraries: str) -> list[str]:
        """What a user gives the compiler to build against the prefix."""
        lib = str(self.prefix / "lib")
        paths = [f"-I{self.prefix}/include", f"-L{lib}", "-Xlinker", "-rpath", "-Xlinker", lib]
        return ["-D__HIP_PLATFORM_AMD__", *paths, *(f"-l{name}" for name in libraries)]


def create_test_environment(
    specs: Sequence[str],
    channel: Path,
    supplier: Supplier,
    system: System,
    folder: Path,
    settings: Settings,
    progress: Progress,
    launcher: Sequence[str] = (),
) -> TestEnvironment:
    """Install `specs` into `folder`, to be run where `clean_system` says."""
    sandbox, glibc = clean_system(supplier, system, settings, progress)
    prefix, programs = folder / "prefix", folder / "programs"
    programs.mkdir(parents=True)
    try:
        records = create_environment(prefix, specs, [channel, "conda-forge"], settings, glibc=glibc)
    except UnsolvableError as error:
        raise CheckFailedError(error.cause, "Is all that it needs in the same channel?") from error
    packages = {
        record.name.normalized: Installed(
            sha256=(record.sha256 or b"").hex(),
            files=frozenset(map(str, record.files or ())),
            is_ours=str(record.build).startswith("rocm"),
        )
        for record in records
    }
    return TestEnvironment(prefix, programs, sandbox, packages, launcher)


def clean_system(
    supplier: Supplier,
    system: System,
    settings: Settings,
    progress: Progress,
    packages: Sequence[str] = (),
) -> tuple[Sandbox, str | None]:
    """A root with no ROCm, and its glibc. `local` must do without one, so it gets this machine."""
    if supplier is Supplier.LOCAL:
        return HostSandbox(), None
    root = ensure_root(root_spec(system, [*_ROOT_PACKAGES, *packages]), settings, progress)
    return Bubblewrap(root.path), root.packages["libc6"].version.partition("-")[0]
