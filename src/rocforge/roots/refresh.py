"""Making and refreshing the Debian locks."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocforge.catalog.debian_lock import DebianLock, load_lock, save_lock
from rocforge.progress import Progress
from rocforge.roots.apt_index import open_index
from rocforge.roots.relations import with_dependencies
from rocforge.roots.selection import add_to_lock
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system.process import Log


def refresh_lock(
    name: str,
    suite: str,
    required: Iterable[str],
    optional: Sequence[str],
    settings: Settings,
    progress: Progress,
) -> DebianLock:
    """Lock today's versions of these packages and their dependencies, and save the lock.

    The revision rises if a package that was locked has changed. A lock that would differ only
    in its snapshot times is left as it is.
    """
    log = Log.start(f"lock-{name}", settings)
    with open_index(RootSpec("debian", suite, ()), log, settings, progress) as index:
        offered = index.versions(optional)
        wanted = sorted({*required, *offered})
        _, packages = with_dependencies(wanted, index.resolve(wanted), {})
        snapshots = index.snapshots()
    absent = tuple(sorted(set(optional) - offered.keys()))
    lock = DebianLock(revision=0, snapshots=snapshots, absent=absent, packages=packages)
    if old := load_lock(name):
        if (old.packages, old.absent) == (packages, absent):
            return old
        has_changed = any(packages.get(deb.name, deb) != deb for deb in old.packages.values())
        lock = replace(lock, revision=old.revision + has_changed)
    save_lock(name, lock)
    return lock


def complete_lock(
    lock: DebianLock, suite: str, required: Iterable[str], settings: Settings, progress: Progress
) -> DebianLock:
    """Add the packages that a suite's lock lacks, keep every locked version, and save the lock."""
    if extras := sorted(set(required) - lock.packages.keys()):
        log = Log.start(f"lock-{suite}", settings)
        added = add_to_lock(extras, lock, RootSpec("debian", suite, ()), log, settings, progress)
        lock = replace(lock, packages=lock.packages | added.packages)
        save_lock(suite, lock)
    return lock
