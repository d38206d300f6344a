"""Choosing the packages of a root: from its suite's lock as far as that goes, and else by apt."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from rocforge.catalog.debian_lock import Deb, DebianLock, load_lock
from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.roots import manifest
from rocforge.roots.apt_index import AptIndex, open_index
from rocforge.roots.mirrors import Mirrors, archive_of
from rocforge.roots.relations import UnmetDependencyError, with_dependencies
from rocforge.roots.spec import RootSpec
from rocforge.roots.store import Locator
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.process import Log


@dataclass(frozen=True)
class Addition:
    """Packages that a lock lacks, with the dependencies that it lacks too."""

    names: list[str] = field(default_factory=list)
    """The real names of the packages that were asked for, as one may have been virtual."""
    packages: dict[str, Deb] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)


def lock_of(spec: RootSpec) -> DebianLock | None:
    """Return the lock that applies to `spec`.

    None does if another repository takes part, or if `spec` insists on a version that is not
    the locked one.
    """
    if spec.distribution != "debian" or spec.repositories or not (lock := load_lock(spec.suite)):
        return None
    for name, _, version in (package.partition("=") for package in spec.packages):
        deb = lock.packages.get(name)
        if deb and version and not fnmatchcase(deb.version, version):
            return None
    return lock


def selection_key(spec: RootSpec) -> str:
    """Return a name for the packages that `spec` selects. No change of mirror alters it."""
    if not (lock := lock_of(spec)):
        identities = [repository.identity for repository in spec.repositories]
        identities += spec.links
        return cache.digest(manifest.FORMAT, spec.distribution, spec.all_packages, identities)
    hashes = [deb.sha256 for deb in lock.closure(_names(spec.all_packages))]
    extras = _not_locked(spec.all_packages, lock)
    return cache.digest(manifest.FORMAT, hashes, extras, extras and lock.revision)


def select_packages(
    spec: RootSpec, log: Log, settings: Settings, progress: Progress
) -> tuple[list[Deb], Locator]:
    """Return the packages of a root, and the way to find each of them."""
    if not (lock := lock_of(spec)):
        if not spec.repositories and spec.distribution == "debian" and load_lock(spec.suite):
            progress.note(f"    a rule asks for another version, so {spec.suite}'s lock is unused")
        with open_index(spec, log, settings, progress) as index:
            urls = {found.deb: [found.url] for found in index.resolve(spec.all_packages)}
        return list(urls), urls.__getitem__

    extras = _not_locked(spec.all_packages, lock)
    addition = add_to_lock(extras, lock, spec, log, settings, progress) if extras else Addition()
    whole = msgspec.structs.replace(lock, packages=lock.packages | addition.packages)
    mirrors = Mirrors("debian", settings, log, progress)

    def locate(deb: Deb) -> Sequence[str]:
        if deb.name in addition.packages:
            return [addition.urls[deb.name]]
        return mirrors.urls_of(deb.path, lock.snapshots[archive_of(deb.path)])

    return whole.closure([*_names(spec.all_packages), *addition.names]), locate


def add_to_lock(
    extras: Sequence[str],
    lock: DebianLock,
    spec: RootSpec,
    log: Log,
    settings: Settings,
    progress: Progress,
) -> Addition:
    """Find packages that `lock` lacks, in versions that work with the locked ones.

    Today's lists are tried first. If they have moved on too far, the lock's snapshot is used.
    """
    with open_index(spec, log, settings, progress) as index:
        try:
            return _addition(extras, lock, index, spec.suite)
        except MachineError:
            has_moved_on = not index.snapshots().items() <= lock.snapshots.items()
            if not (has_moved_on and settings.debian_snapshot):
                raise
    with open_index(spec, log, settings, progress, snapshots=lock.snapshots) as index:
        return _addition(extras, lock, index, spec.suite)


def _addition(extras: Sequence[str], lock: DebianLock, index: AptIndex, suite: str) -> Addition:
    candidates = index.resolve(extras)
    try:
        names, packages = with_dependencies(_names(extras), candidates, lock.packages)
    except UnmetDependencyError as error:
        raise MachineError(
            f"In today's {suite}, {error}, and the lock has another version.",
            "Set ROCFORGE_DEBIAN_SNAPSHOT to an archive that keeps old packages, "
            "or take today's with `rocforge lock`.",
        ) from None
    return Addition(names, packages, {found.deb.name: found.url for found in candidates})


def _names(packages: Sequence[str]) -> list[str]:
    return [package.partition("=")[0] for package in packages]


def _not_locked(packages: Sequence[str], lock: DebianLock) -> list[str]:
    return [package for package in packages if package.partition("=")[0] not in lock.packages]
