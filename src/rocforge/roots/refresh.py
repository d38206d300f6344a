"""Making the next state of a Debian lock from a suite's package lists."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocforge.catalog.debian_lock import DebianLock
from rocforge.progress import Progress
from rocforge.roots.apt_index import open_index
from rocforge.roots.relations import with_dependencies
from rocforge.roots.selection import add_to_lock
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.process import Log


def refreshed_lock(
    old: DebianLock | None,
    suite: str,
    required: Iterable[str],
    optional: Sequence[str],
    settings: Settings,
    progress: Progress,
) -> DebianLock:
    """Return a lock of today's versions of these packages and their dependencies.

    Its revision rises if a package of `old` has changed. If only the snapshot times would
    differ, the result is `old`.
    """
    log = Log.start(f"lock-{suite}", settings)
    with open_index(RootSpec("debian", suite, ()), log, settings, progress) as index:
        offered = index.versions(optional)
        wanted = sorted({*required, *offered})
        _, packages = with_dependencies(wanted, index.resolve(wanted), {})
        snapshots = index.snapshots()
    new = DebianLock(
        revision=old.revision + 1 if old else 0,
        digest=cache.digest(sorted(deb.sha256 for deb in packages.values())),
        snapshots=snapshots,
        absent=tuple(sorted(set(optional) - offered.keys())),
        packages=packages,
    )
    if not old or any(packages.get(deb.name, deb) != deb for deb in old.packages.values()):
        return new
    if (old.packages, old.absent) == (new.packages, new.absent):
        return old
    return replace(new, revision=old.revision, digest=old.digest)


def completed_lock(
    lock: DebianLock, suite: str, required: Iterable[str], settings: Settings, progress: Progress
) -> DebianLock:
    """Return `lock` with the packages that it lacks. Every locked version stays."""
    if not (extras := sorted(set(required) - lock.packages.keys())):
        return lock
    log = Log.start(f"lock-{suite}", settings)
    added = add_to_lock(extras, lock, RootSpec("debian", suite, ()), log, settings, progress)
    return replace(lock, packages=lock.packages | added.packages)
