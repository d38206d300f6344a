"""The addresses of Debian's and Ubuntu's archives, as they are today and as they once were."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urljoin

from rocforge.errors import InputError, MachineError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system import host_tools
from rocforge.system.process import Log, redact

MAIN, SECURITY = "debian", "debian-security"
"""Debian's two archives, by the names that the snapshot archive and the locks use."""

# mmdebstrap takes a suite that it does not know for Debian's, so it is asked about an old one.
_KNOWN_SUITES = {"debian": "stable", "ubuntu": "focal"}
# Debian signs its lists every six hours, and the snapshot archive copies them a little later.
_UNTIL_COPIED = timedelta(hours=5)


class Mirrors:
    """The mirrors of one distribution. The default ones are looked up when first needed."""

    def __init__(self, distribution: str, settings: Settings, log: Log, progress: Progress) -> None:
        self._distribution = distribution
        self._settings = settings
        self._log = log
        self._progress = progress
        self._urls: dict[str, str] = {}
        is_debian = distribution == "debian"
        self.chosen = settings.debian_mirror if is_debian else settings.ubuntu_mirror
        """The mirror that the user has set, if any."""
        self.setting = f"ROCFORGE_{distribution.upper()}_MIRROR"

    def live(self, archive: str) -> str:
        if not self._urls and self.chosen:
            main = checked_url(self.chosen)
            self._urls = {MAIN: main, SECURITY: urljoin(f"{main}/", f"../{SECURITY}")}
        elif not self._urls:
            self._urls = self._defaults()
        return self._urls[archive]

    def snapshot(self, archive: str, time: str) -> str | None:
        """Return the address of `archive` as it was at `time`, unless snapshots are turned off."""
        base = self._settings.debian_snapshot
        return f"{checked_url(base)}/archive/{archive}/{time}" if base else None

    def urls_of(self, path: str, time: str) -> tuple[str, ...]:
        """Return the places to try for a locked file: the mirror, and then the snapshot."""
        archive = archive_of(path)
        return tuple(
            f"{top}/{path}" for top in (self.live(archive), self.snapshot(archive, time)) if top
        )

    def _defaults(self) -> dict[str, str]:
        """Let mmdebstrap write its sources.list, and stop it there."""
        host_tools.require([host_tools.MMDEBSTRAP], self._settings, self._progress)
        options = ["--mode=chrootless", "--variant=extract", "--setup-hook=false"]
        version = self._log.run(["mmdebstrap", "--version"], failure="mmdebstrap does not run")
        if not version[-1].startswith("mmdebstrap 0."):  # older ones lack this check and option
            options.append("--skip=check/chrootless")
        with tempfile.TemporaryDirectory(prefix="rocforge-") as folder:
            with suppress(MachineError):
                suite = _KNOWN_SUITES[self._distribution]
                self._log.run(["mmdebstrap", *options, suite, folder], failure="It stopped")
            listing = "".join(map(Path.read_text, Path(folder).glob("etc/apt/sources.list")))
        urls = re.findall(r"^deb (?:\[.*?\] )?(\S+?)/? ", listing, re.MULTILINE)
        if not urls or self._distribution not in urls[0]:
            raise MachineError(
                f"This machine's mmdebstrap knows no mirror of {self._distribution.title()}.",
                f"Set {self.setting} to one. The log is {self._log.path}",
            )
        return {MAIN: urls[0], SECURITY: urls[-1]}


def archive_of(path: str) -> str:
    return SECURITY if path.startswith("pool/updates/") else MAIN


def snapshot_time(signed: Iterable[datetime]) -> str:
    """Return the time at which the snapshot archive shows the lists signed at these times."""
    return (max(signed) + _UNTIL_COPIED).strftime("%Y%m%dT%H%M%SZ")


def is_snapshot(url: str) -> bool:
    return bool(re.search(r"/\d{8}(T\d{6}Z)?$", url))


def checked_url(url: str) -> str:
    if not re.fullmatch(r"[a-z0-9+]+:/[^\r\n]+", url):
        raise InputError(
            f"{redact(url)!r} is not the URL of an apt repository.",
            "Write it like https://mirror.example/path.",
        )
    return url.replace(" ", "%20").rstrip("/")
