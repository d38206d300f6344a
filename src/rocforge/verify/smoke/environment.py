"""A place with nothing but the packages under test, and a way to run programs in it."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from threading import Event
from typing import Self

from rattler import PrefixRecord

from rocforge.catalog.model import Supplier, System
from rocforge.elf.glibc import OLDEST_GLIBC, Version, required_glibc
from rocforge.elf.linkage import is_elf
from rocforge.errors import CheckFailedError, InputError
from rocforge.progress import Progress
from rocforge.resolve.identity import is_for_a_release
from rocforge.roots.root import ensure_root
from rocforge.roots.sandbox import Bubblewrap, HostSandbox, Sandbox
from rocforge.settings import Settings
from rocforge.suppliers import traits_of
from rocforge.suppliers.base import SYSTEM_PATH, root_spec
from rocforge.system.conda import UnsolvableError, create_environment

ROOT_PACKAGES = ["g++", "libc6-dev"]

_GPU_SETTINGS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION")
_SECONDS_ALLOWED = 1800
_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(frozen=True)
class Emulator:
    """A GPU emulator that the user brings: a library to preload, with what it needs."""

    library: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    folders: Sequence[Path] = ()
    """Folders that it reads or writes. The library's own is always readable."""

    @classmethod
    def parse(cls, library: Path, assignments: Sequence[str], folders: Sequence[Path]) -> Self:
        """Check the values of --preload, --env and --mount."""
        library = library.expanduser().resolve()
        if not library.is_file() or not is_elf(library):
            raise InputError(f"{library} is not a shared library.", "Check --preload.")
        if " " in library.name or ":" in str(library):
            raise InputError(
                f"The dynamic loader cannot preload {library}.",
                "Give it a name with no space, in a path with no colon.",
            )
        places = [Path(os.path.normpath(folder.expanduser().absolute())) for folder in folders]
        if missing := [place for place in places if not place.is_dir()]:
            raise InputError(f"{missing[0]} is not a folder.", "Check --mount.")
        return cls(library, dict(map(_variable, assignments)), places)

    @property
    def writable(self) -> list[Path]:
        """The folders, and the places that links among them lead to, as the library's path does."""
        return [*self.folders, *(folder.resolve() for folder in self.folders)]

    @property
    def readable(self) -> list[Path]:
        """A read-only mount inside a writable one would make that part of it read-only."""
        is_mounted = any(self.library.is_relative_to(folder) for folder in self.writable)
        return [] if is_mounted else [self.library.parent]


def preloading(library: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables`, with `library` preloaded in front of whatever they preload."""
    additions = {"LD_PRELOAD": str(library)}
    if " " in str(library):  # The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
        additions = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    result = dict(variables)
    for name, value in additions.items():
        result[name] = f"{value}:{result[name]}" if result.get(name) else value
    return result


def _variable(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not name.isidentifier() or not (equals or name in os.environ):
        raise InputError(
            f"Cannot read --env {assignment!r}.",
            "Write NAME=VALUE, or the name of a variable that is set.",
        )
    return name, value if equals else os.environ[name]


class ProgramFailedError(CheckFailedError):
    """A program in the test environment did not compile, did not succeed or did not end."""


class DryRun(Enum):
    """Whether checks use the dry-run GPU, and what it means if that cannot start."""

    REQUIRED = auto()
    """It is known to work with this ROCm, so the packages are at fault and the checks fail."""
    OPTIONAL = auto()
    """The checks are reported as not run."""
    OFF = auto()


@dataclass(frozen=True)
class Installed:
    """A conda package in the environment."""

    sha256: str
    files: frozenset[str]
    is_ours: bool
    glibc: Version = OLDEST_GLIBC
    """The oldest glibc that the package says it runs on."""
    version: str = ""
    build: str = ""

    @classmethod
    def of(cls, record: PrefixRecord) -> Self:
        return cls(
            sha256=(record.sha256 or b"").hex(),
            files=frozenset(map(str, record.files or ())),
            is_ours=is_for_a_release(str(record.build)),
            glibc=required_glibc(record.depends),
            version=str(record.version),
            build=str(record.build),
        )

    def holds(self, path: str) -> bool:
        return any(file == path or file.startswith(f"{path}/") for file in self.files)


@dataclass(frozen=True, eq=False)
class TestEnvironment:
    __test__ = False  # for pytest, which goes by the name

    prefix: Path
    folder: Path
    """Holds the programs and whatever they write."""
    sandbox: Sandbox
    packages: Mapping[str, Installed] = field(default_factory=dict)
    launcher: Sequence[str] = ()
    """Goes before each program that is tested, to run it on a node with a GPU."""
    emulator: Emulator | None = None
    dry_run: DryRun = DryRun.OPTIONAL
    own_tests: bool = False
    """Whether to run the long tests that a product brings, which take far longer than the rest."""
    full_sweep: bool = False
    """Whether a product's sweep tries all of its cases, or only the share that fits a minute."""
    called_off: Event = field(default_factory=Event)
    """Another thread sets this to end the running program, and the whole test with it."""
    _compiled: dict[Path, tuple[object, ...]] = field(default_factory=dict, init=False, repr=False)

    @property
    def activated(self) -> dict[str, str]:
        """The variables of a shell in which the environment was activated."""
        return {"PATH": f"{self.prefix}/bin:{self._system_path}", "CONDA_PREFIX": str(self.prefix)}

    @property
    def _system_path(self) -> str:
        return SYSTEM_PATH if self.sandbox.root != Path("/") else os.environ.get("PATH", "")

    def run(
        self,
        *argv: str | Path,
        env: Mapping[str, str] | None = None,
        launched: bool = True,
        own_gpus: bool = True,
        seconds: float = _SECONDS_ALLOWED,
    ) -> str:
        """Run a program and return its standard output.

        It goes through the launcher if `launched`, and with `own_gpus` it gets the variables by
        which the user has chosen among the machine's GPUs.
        """
        variables = {
            **{name: os.environ[name] for name in _GPU_SETTINGS if own_gpus and name in os.environ},
            "PATH": self._system_path,
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            **(env or {}),
        }
        command = self.sandbox.wrap(
            [str(word) for word in argv],
            env=variables,
            cwd=self.folder,
            writable=[self.folder, *(self.emulator.writable if self.emulator else ())],
            readable=[self.prefix, *(self.emulator.readable if self.emulator else ())],
            gpu=True,
        )
        name = Path(argv[0]).name
        try:
            result = self._wait_for([*(self.launcher if launched else ()), *command], seconds)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is not a program.", "Check --launcher.") from error
        except TimeoutError as error:
            raise ProgramFailedError(f"{name} hung: it was stopped after {seconds} s") from error
        if result.returncode:
            raise ProgramFailedError(f"{name} failed: {_reason(result)}")
        return result.stdout

    def _wait_for(self, command: Sequence[str], seconds: float) -> subprocess.CompletedProcess[str]:
        deadline = time.monotonic() + seconds
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                while not self.called_off.is_set() and time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        output = process.communicate(timeout=_SECONDS_BETWEEN_LOOKS)
                        return subprocess.CompletedProcess(command, process.returncode, *output)
                raise CancelledError if self.called_off.is_set() else TimeoutError
            finally:
                process.kill()

    def compile(
        self,
        source: Path,
        *flags: str,
        compiler: str = "gcc",
        beside: Sequence[Path] = (),
        output: str | None = None,
    ) -> Path:
        """Compile `source`, unless that was done already. It may include the files `beside`."""
        program, inputs = self.folder / (output or source.stem), (source, compiler, *flags)
        if self._compiled.get(program) != inputs:
            for file in (source, *beside):
                (self.folder / file.name).write_bytes(file.read_bytes())
            program.parent.mkdir(exist_ok=True)
            standard = ["-std=gnu11"] if source.suffix == ".c" else []  # gcc 4.8 assumes C90
            self.run(compiler, *standard, source.name, "-o", program, *flags, launched=False)
            self._compiled[program] = inputs
        return program

    def flags_for(self, *libraries: str) -> list[str]:
        """What a user gives the compiler to build against the prefix."""
        lib = str(self.prefix / "lib")
        paths = [f"-I{self.prefix}/include", f"-L{lib}", "-Xlinker", "-rpath", "-Xlinker", lib]
        return ["-D__HIP_PLATFORM_AMD__", *paths, *(f"-l{name}" for name in libraries)]


@dataclass(frozen=True)
class SmokeOptions:
    """What the user of `rocforge smoke` asks for. `TestEnvironment` explains each."""

    launcher: Sequence[str] = ()
    emulator: Emulator | None = None
    own_tests: bool = False
    full_sweep: bool = False

    def applied_to(self, environment: TestEnvironment) -> TestEnvironment:
        dry_run = DryRun.OFF if self.emulator else environment.dry_run
        return replace(environment, dry_run=dry_run, **vars(self))


def create_test_environment(
    specs: Sequence[str],
    channel: Path,
    supplier: Supplier,
    system: System,
    folder: Path,
    settings: Settings,
    progress: Progress,
) -> TestEnvironment:
    """Install `specs` into `folder`, to be run where `clean_system` says."""
    sandbox, glibc = clean_system(supplier, system, settings, progress)
    prefix, programs = folder / "prefix", folder / "programs"
    programs.mkdir(parents=True)
    try:
        records = create_environment(prefix, specs, [channel, "conda-forge"], settings, glibc=glibc)
    except UnsolvableError as error:
        raise CheckFailedError(error.cause, "Is all that it needs in the same channel?") from error
    packages = {record.name.normalized: Installed.of(record) for record in records}
    return TestEnvironment(prefix, programs, sandbox, packages, dry_run=dry_run_for(supplier))


def open_environment(prefix: Path, folder: Path) -> TestEnvironment:
    """Take an environment that someone has installed, to see whether it works on this machine."""
    packages = {}
    for path in prefix.glob("conda-meta/*.json"):
        try:
            record = PrefixRecord.from_path(path)
        except Exception as error:  # rattler's errors have no base of their own
            raise InputError(
                f"{path} is not conda's record of a package.", "Install it again."
            ) from error
        packages[record.name.normalized] = Installed.of(record)
    return TestEnvironment(prefix.resolve(), folder, HostSandbox(), packages, dry_run=DryRun.OFF)


def dry_run_for(supplier: Supplier) -> DryRun:
    return DryRun.REQUIRED if traits_of(supplier).starts_dry_run_gpu else DryRun.OPTIONAL


def clean_system(
    supplier: Supplier,
    system: System,
    settings: Settings,
    progress: Progress,
    packages: Sequence[str] = (),
) -> tuple[Sandbox, str | None]:
    """A root with no ROCm, and its glibc. A supplier that has no roots gets this machine."""
    if not traits_of(supplier).has_roots:
        return HostSandbox(), None
    root = ensure_root(root_spec(system, [*ROOT_PACKAGES, *packages]), settings, progress)
    return Bubblewrap(root.path), root.packages["libc6"].version.partition("-")[0]


def _reason(result: subprocess.CompletedProcess[str]) -> str:
    """Return the first line that tells of an error, or else the last one and how it ended."""
    lines = [line.strip()[:600] for line in result.stderr.strip().splitlines()]
    telling = (line for line in lines if "error" in line.lower() or "undefined" in line)
    # bubblewrap and srun pass a signal on as a shell would.
    number = -result.returncode if result.returncode < 0 else result.returncode - 128
    is_signal = number in signal.valid_signals()
    ending = signal.strsignal(number) if is_signal else f"exit status {result.returncode}"
    return next(telling, f"{lines[-1]} ({ending})" if lines else f"{ending}")
