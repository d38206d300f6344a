"""Downloading .deb files with apt's own transports, which know the host's proxies."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rocforge.catalog.debian_lock import Deb
from rocforge.errors import MachineError
from rocforge.files import sha256_of
from rocforge.system import host_tools
from rocforge.system.process import Log

_NOT_THERE = re.compile(r"Failed to fetch (\S+) +(404|410|File not found)")


def file_of(deb: Deb, folder: Path) -> Path:
    return folder / f"{deb.name}_{deb.sha256[:16]}.deb"


def fetch_debs(
    urls: Mapping[Deb, Sequence[str]], folder: Path, configuration: str, log: Log
) -> None:
    """Download each package into `folder` from the first of its URLs that has it.

    Only a server's "not found" leads to the next URL. An outage or a refusal is an error.
    """
    pending = {deb: list(places) for deb, places in urls.items() if not _is_whole(deb, folder)}
    while pending:
        attempt = {deb: places.pop(0) for deb, places in pending.items()}
        missing = _download(attempt, folder, configuration, log)
        pending = {deb: pending[deb] for deb in missing}
        if lost := [deb for deb, places in pending.items() if not places]:
            raise _not_found(lost[0], tried_snapshot=len(urls[lost[0]]) > 1, log=log)


def _download(urls: Mapping[Deb, str], folder: Path, configuration: str, log: Log) -> list[Deb]:
    """Let apt download and verify the packages, and return those that the server lacks."""
    lines: list[str] = []
    with tempfile.TemporaryDirectory(prefix="rocforge-") as private:
        Path(private, "apt.conf").write_text(configuration)
        Path(private, "auth.conf").write_text("".join({_login(url) for url in urls.values()}))
        command = [host_tools.APT_HELPER.provides, f"-oDir::Etc::netrc={private}/auth.conf"]
        command.append("download-file")
        for deb, url in urls.items():
            command += [_without_login(url), str(file_of(deb, folder)), f"SHA256:{deb.sha256}"]
        try:
            log.run(
                command,
                env={"APT_CONFIG": f"{private}/apt.conf"},
                failure="Could not download the root's packages",
                next_step="The same command carries on from here.",
                watch=lines.append,
            )
        except MachineError:
            gone = {_file_name(match[1]) for match in map(_NOT_THERE.search, lines) if match}
            failed = [deb for deb in urls if not _is_whole(deb, folder)]
            if not gone.issuperset(_file_name(urls[deb]) for deb in failed):
                raise
            return failed
    return []


def _is_whole(deb: Deb, folder: Path) -> bool:
    """Check an earlier download. A short one is left for apt to resume; a wrong one is deleted."""
    file = file_of(deb, folder)
    if not file.exists() or file.stat().st_size < deb.size:
        return False
    if sha256_of(file) != deb.sha256:
        file.unlink()
    return file.exists()


def _login(url: str) -> str:
    """Return lines for apt's auth.conf, since a password does not belong on a command line."""
    parts = urlsplit(url)
    if parts.username is None:
        return ""
    host = parts.netloc.rpartition("@")[2]
    login = f"login {unquote(parts.username)} password {unquote(parts.password or '')}"
    # apt 2.0 knows only the second form, and later versions use that one for https alone.
    return f"machine {parts.scheme}://{host} {login}\nmachine {host} {login}\n"


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def _file_name(url: str) -> str:
    return unquote(url).rpartition("/")[2]


def _not_found(deb: Deb, tried_snapshot: bool, log: Log) -> MachineError:
    if tried_snapshot:
        cause = f"Neither the mirror nor the snapshot archive has {deb.name} {deb.version}."
    else:
        cause = f"The mirror does not have {deb.name} {deb.version}."
    return MachineError(
        cause,
        "If Debian has moved on, set ROCFORGE_DEBIAN_SNAPSHOT to an archive that keeps old "
        f"packages, or take today's with `rocforge lock`.\nThe log is {log.path}",
    )
