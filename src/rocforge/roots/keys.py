"""The keys whose signatures count for Debian's and Ubuntu's archives."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.debian_lock import load_lock, lock_file
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.roots.mirrors import Mirrors, archive_of
from rocforge.roots.openpgp import read_keys
from rocforge.roots.store import Store
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.process import Log

KEYRING_LOCK, KEYRING_SUITE = "keyrings", "trixie"
_HOST = Path("/")


@dataclass(frozen=True)
class Keyring:
    package: str
    """The Debian package that has the keys."""
    file: str
    fingerprints: tuple[str, ...]


KEYRINGS = {
    "debian": Keyring(
        "debian-archive-keyring",
        "usr/share/keyrings/debian-archive-keyring.gpg",
        (
            "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8",  # Debian 12: archive
            "05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0",  # Debian 12: security
            "4D64FEC119C2029067D6E791F8D2585B8783D481",  # Debian 12: stable release
            "04B54C3CDCA79751B16BC6B5225629DF75B188BD",  # Debian 13: archive
            "5E04A1E3223A19A20706E20F9904613D4CCE68C6",  # Debian 13: security
            "41587F7DB8C774BCCF131416762F67A0B2C39DE4",  # Debian 13: stable release
        ),
    ),
    "ubuntu": Keyring(
        "ubuntu-keyring",
        "usr/share/keyrings/ubuntu-archive-keyring.gpg",
        (
            "790BC7277767219C42C86F933B4FE6ACC0B21F32",  # 2012, which signs 18.04
            "F6ECB3762474EDA9D21B7022871920D1991BC93C",  # 2018
        ),
    ),
}


def archive_keys(
    distribution: str, settings: Settings, log: Log, progress: Progress
) -> Mapping[str, bytes]:
    """Return the pinned keys by fingerprint, or the user's own if ROCFORGE_ARCHIVE_KEY is set.

    The host's keyring saves a download if it has them all. Nothing else in it is trusted.
    """
    if own := settings.archive_key:
        if not own.is_file():
            raise InputError(f"{own} is not a file.", "Set ROCFORGE_ARCHIVE_KEY to a key's path.")
        return read_keys(own)
    keyring = KEYRINGS[distribution]
    keys: dict[str, bytes] = {}
    with suppress(OSError, InputError):
        keys = read_keys(_HOST / keyring.file)
    if not keys.keys() >= set(keyring.fingerprints):
        keys = read_keys(_locked_package(keyring.package, settings, log, progress) / keyring.file)
    return {name: keys[name] for name in keyring.fingerprints if name in keys}


def _locked_package(name: str, settings: Settings, log: Log, progress: Progress) -> Path:
    """Unpack a keyring package. Its hash is in a lock, so it takes no key to trust it."""
    lock = load_lock(KEYRING_LOCK)
    if not lock or name not in lock.packages:
        raise InputError(
            f"{lock_file(KEYRING_LOCK)} does not list {name}.", "Restore it from version control."
        )
    deb = lock.packages[name]
    mirrors = Mirrors("debian", settings, log, progress)
    store = Store(settings, log, progress)
    archives = settings.cache / "apt" / f"keyrings-{cache.digest(deb.sha256)}"
    with cache.locked(archives, progress):
        time = lock.snapshots[archive_of(deb.path)]
        store.add([deb], lambda deb: mirrors.urls_of(deb.path, time), archives, name)
    return store.files_of(deb)
