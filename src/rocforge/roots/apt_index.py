"""apt with a state of its own in the cache: it needs no privileges and leaves the host's alone."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocforge.files import write_atomically
from rocforge.progress import Progress
from rocforge.roots import apt_sources
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system import cache, host_tools
from rocforge.system.process import Log

_FRESH_SECONDS = 600
_HAS_UBUNTU_KEYRING = RootSpec("debian", "trixie", ())
_FOLDERS = ("etc/apt/preferences.d", "var/cache/apt/archives/partial", "var/lib/apt/lists/partial")


@dataclass(frozen=True)
class Deb:
    """A package as its repository's signed index describes it."""

    name: str
    version: str
    sha256: str
    size: int
    installed_size: int


@dataclass(frozen=True)
class Index:
    """The package lists of some repositories, seen from a system with nothing installed."""

    folder: Path
    log: Log

    def run(
        self,
        tool: str,
        *arguments: str,
        failure: str = "apt failed",
        next_step: str = "",
        watch: Callable[[str], object] | None = None,
    ) -> list[str]:
        places = (f"-oDir={self.folder}", f"-oDir::State::status={self.folder}/status")
        return self.log.run(
            [tool, *places, *arguments],
            env={"APT_CONFIG": str(self.folder / "apt.conf")},
            failure=failure,
            next_step=next_step,
            watch=watch,
        )

    def resolve(self, packages: Sequence[str]) -> list[Deb]:
        """`packages` and everything that they depend on."""
        plan = self.run(
            "apt-get", "install", "--simulate", *packages, failure="apt cannot supply the root"
        )
        chosen = re.findall(r"^Inst (\S+) \((\S+)", "\n".join(plan), re.MULTILINE)
        records = self.run("apt-cache", "show", *(f"{name}={version}" for name, version in chosen))
        debs: dict[str, Deb] = {}
        for stanza in "\n".join(records).strip().split("\n\n"):
            fields = dict(re.findall(r"^([\w-]+): (.*)", stanza, re.MULTILINE))
            name, size = fields["Package"], int(fields["Size"])
            installed = int(fields.get("Installed-Size", 0)) * 1024 or size
            debs.setdefault(name, Deb(name, fields["Version"], fields["SHA256"], size, installed))
        return list(debs.values())

    def download(self, packages: Sequence[str], folder: Path, progress: Progress) -> None:
        """Fetch what `resolve` lists into `folder`. apt keeps and resumes what is there."""

        def watch(line: str) -> None:
            if match := re.match(r"dlstatus:\d+:([\d.]+):Retrieving file (\d+) of (\d+)", line):
                progress.advance(int(match[2]), int(match[3]), "packages", float(match[1]) / 100)

        (folder / "partial").mkdir(parents=True, exist_ok=True)
        self.run(
            "apt-get",
            *("install", "--download-only", "--yes", *packages),
            *(f"-oDir::Cache::archives={folder}", "-oAPT::Status-Fd=1"),
            failure="Could not download the root's packages",
            next_step="The same command carries on from here.",
            watch=watch,
        )


@contextmanager
def open_index(
    spec: RootSpec, log: Log, settings: Settings, progress: Progress, kind: str = "deb"
) -> Iterator[Index]:
    """Lock the lists of `spec`'s repositories, brought up to date and their signatures checked."""
    host_tools.require(host_tools.APT_TOOLS, settings, progress)
    keyring = keyring_of(spec.distribution, log, settings, progress)
    identities = [repository.identity for repository in spec.repositories]
    folder = settings.cache / "apt" / f"{spec.suite}-{cache.digest(kind, identities)}"
    urls = [apt_sources.mirror_of(spec, settings), *(extra.url for extra in spec.repositories)]
    updated = folder / f"updated-{cache.digest(urls)}"
    with cache.locked(folder, progress):
        index = Index(folder, log)
        if not updated.exists() or time.time() - updated.stat().st_mtime > _FRESH_SECONDS:
            for stamp in folder.glob("updated-*"):
                stamp.unlink()
            with progress.step(f"Reading the package lists of {spec.suite}"):
                _update(index, spec, apt_sources.sources(spec, kind, keyring, settings, log))
            updated.touch()
        (folder / cache.MARKER).touch()
        yield index


def keyring_of(distribution: str, log: Log, settings: Settings, progress: Progress) -> Path:
    """The host's keyring. Some hosts cannot install Ubuntu's, so Debian's signed copy stands by."""
    keyring = host_tools.KEYRINGS[distribution]
    if distribution == "debian":
        host_tools.require([keyring], settings, progress)
    if keyring.is_met():
        return Path(keyring.provides)

    def make(folder: Path) -> None:
        with open_index(_HAS_UBUNTU_KEYRING, log, settings, progress) as index:
            index.download([keyring.package], folder / "archives", progress)
        for deb in folder.glob(f"archives/{keyring.package}_*.deb"):
            log.run(["dpkg-deb", "--extract", deb, folder], failure=f"Could not unpack {deb.name}")

    folder = cache.ensure(settings.cache / "keys" / keyring.package, make, progress)
    return folder / keyring.provides.lstrip("/")


def _update(index: Index, spec: RootSpec, sources: str) -> None:
    host = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, check=False)
    files = {
        "apt.conf": apt_sources.configuration(host.stdout.splitlines()),
        "etc/apt/preferences": apt_sources.PREFERENCES,
        "etc/apt/sources.list.d/all.sources": sources,
        "status": "",
    }
    for name in _FOLDERS:
        (index.folder / name).mkdir(parents=True, exist_ok=True)
    index.folder.chmod(0o700)  # a mirror's or a proxy's address may hold a password
    for name, content in files.items():
        write_atomically(index.folder / name, content)
    index.run(
        "apt-get",
        "update",
        failure=f"Could not read the package lists of {spec.suite}",
        next_step=(
            f"A mirror is set with ROCFORGE_{spec.distribution.upper()}_MIRROR. A missing key "
            f"means that {host_tools.KEYRINGS[spec.distribution].package} is too old"
            f"{', or that ROCFORGE_AMD_KEY is wrong' if spec.repositories else ''}."
        ),
    )
