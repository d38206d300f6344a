"""Build roots: a distribution's packages unpacked into a cached folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath

from rocforge.errors import MachineError
from rocforge.files import sha256_of, write_atomically
from rocforge.progress import Progress
from rocforge.roots import unpack
from rocforge.roots.apt_index import Deb, open_index
from rocforge.roots.sandbox import resolve_in
from rocforge.roots.spec import Repository, RootSpec
from rocforge.settings import Settings
from rocforge.system import cache, host_tools
from rocforge.system.process import Log

__all__ = ["Repository", "Root", "RootSpec", "SystemPackage", "cached_root", "ensure_root"]

BASE_PACKAGES = (
    *("base-files", "bash", "coreutils", "dash", "debianutils", "diffutils", "findutils"),
    *("grep", "gzip", "libc-bin", "mawk", "sed", "tar"),
)
"""In every root. Debian's packages use these without depending on them."""

_FORMAT = 1
_MANIFEST = "packages.json"
_SPARE_BYTES = 500 * 10**6


@dataclass(frozen=True)
class SystemPackage:
    name: str
    version: str
    sha256: str
    """Of the .deb."""
    files: tuple[str, ...]
    """Absolute paths inside the root, with /bin, /lib and the like under /usr."""


@dataclass(frozen=True)
class Root:
    path: Path
    packages: Mapping[str, SystemPackage]

    @cached_property
    def identity(self) -> str:
        """A hash of exactly what was unpacked."""
        return cache.digest(sorted(package.sha256 for package in self.packages.values()))

    def owner(self, path: PurePath | str) -> SystemPackage | None:
        """The package that holds `path` (as seen inside), or else what it leads to."""
        path = PurePosixPath(path)
        itself = resolve_in(self.path, path.parent) / path.name
        for candidate in (itself, resolve_in(self.path, path)):
            if package := self._owners.get(f"/{candidate.relative_to(self.path)}"):
                return package
        return None

    @cached_property
    def _owners(self) -> dict[str, SystemPackage]:
        return {file: package for package in self.packages.values() for file in package.files}


def ensure_root(spec: RootSpec, settings: Settings, progress: Progress) -> Root:
    """The root for `spec`, ready for `Bubblewrap`. It is made unless the cache has it."""
    host_tools.require_namespaces(settings, progress)
    folder = cache.ensure(
        _folder(spec, settings),
        lambda folder: _make(folder, spec, settings, progress),
        progress,
        resume=True,
    )
    unpack.add_account(folder / "root")
    return _read(folder)


def cached_root(spec: RootSpec, settings: Settings) -> Root | None:
    """The root for `spec` if it has been made. This never uses the network."""
    folder = _folder(spec, settings)
    return _read(folder) if cache.use(folder) else None


def _folder(spec: RootSpec, settings: Settings) -> Path:
    """Named by what was asked for, so that a change of mirror does not make a root again."""
    identities = [repository.identity for repository in spec.repositories]
    key = cache.digest(_FORMAT, spec.distribution, _wanted(spec), identities)
    return settings.cache / "roots" / f"{spec.suite}-{key}"


def _wanted(spec: RootSpec) -> list[str]:
    return sorted({*BASE_PACKAGES, *spec.packages})


def _read(folder: Path) -> Root:
    entries = json.loads((folder / _MANIFEST).read_bytes())["packages"]
    packages = (SystemPackage(**entry | {"files": tuple(entry["files"])}) for entry in entries)
    return Root(folder / "root", {package.name: package for package in packages})


def _make(folder: Path, spec: RootSpec, settings: Settings, progress: Progress) -> None:
    root, archives = folder / "root", folder / "archives"
    if not (folder / _MANIFEST).exists():
        log = Log.start(f"root-{folder.name}", settings)
        cache.remove_tree(root)
        debs = _download(spec, archives, log, settings, progress)
        with progress.step(f"Unpacking the build root of {spec.suite}"):
            packages = _unpack(debs, root, log, progress)
        manifest = {"format": _FORMAT, "packages": list(map(asdict, packages))}
        write_atomically(folder / _MANIFEST, json.dumps(manifest))
    cache.remove_tree(archives)


def _download(
    spec: RootSpec, archives: Path, log: Log, settings: Settings, progress: Progress
) -> dict[Deb, Path]:
    with open_index(spec, log, settings, progress) as index:
        debs = index.resolve(_wanted(spec))
        files = _keep_sound(archives, debs)
        absent = [deb.size for deb in debs if deb not in files]
        needed = sum(absent) + sum(deb.installed_size for deb in debs) + _SPARE_BYTES
        cache.require_space(archives.parent, needed, f"The build root of {spec.suite}")
        if absent:
            with progress.step(f"Downloading {len(absent)} packages ({sum(absent) / 1e6:.0f} MB)"):
                index.download(_wanted(spec), archives, progress)
            files = _keep_sound(archives, debs)
    if missing := [deb.name for deb in debs if deb not in files]:
        raise MachineError(
            f"apt did not deliver {', '.join(missing[:5])} as its index describes.",
            f"Run the same command again. The log is {log.path}",
        )
    return {deb: files[deb] for deb in debs}


def _keep_sound(archives: Path, debs: Sequence[Deb]) -> dict[Deb, Path]:
    """Find `debs` by hash and delete all else. apt would trust any old file of the right size."""
    by_hash = {deb.sha256: deb for deb in debs}
    files = {}
    for file in archives.glob("*.deb"):
        if deb := by_hash.get(sha256_of(file)):
            files[deb] = file
        else:
            file.unlink()
    return files


def _unpack(
    debs: Mapping[Deb, Path], root: Path, log: Log, progress: Progress
) -> list[SystemPackage]:
    unpack.prepare(root)
    packages: list[SystemPackage] = []
    done, total = 0, sum(deb.installed_size for deb in debs)
    for deb, file in debs.items():
        files = unpack.extract(file, root, log)
        packages.append(SystemPackage(deb.name, deb.version, deb.sha256, files))
        done += deb.installed_size
        progress.advance(len(packages), len(debs), "packages", done / total)
    unpack.configure(root, log)
    return packages
