"""Conda environments, made by py-rattler on a machine that need not have conda."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.cache_layout import cache_folder
from rocforge.system.process import Log, redact

if TYPE_CHECKING:
    from rattler import PrefixRecord

PATCHELF = "patchelf=0.17"


class UnsolvableError(MachineError):
    """The channels were read, and no set of their packages meets the request."""


def tool_environment(specs: Sequence[str], settings: Settings, progress: Progress) -> Path:
    """The prefix of a cached environment that has `specs` from conda-forge."""

    def make(prefix: Path) -> None:
        with progress.step(f"Installing {', '.join(specs)}"):
            _install(prefix, specs, [settings.conda_forge], settings, glibc=None)

    # The cache's path is an input: an environment that was moved with it no longer works.
    name = cache.digest(sorted(set(specs)), settings.conda_forge, str(settings.cache))
    return cache.ensure(settings.cache / "tools" / name, make, progress)


def create_environment(
    prefix: Path,
    specs: Sequence[str],
    channels: Sequence[str | Path],
    settings: Settings,
    *,
    glibc: str | None = None,
    as_if_in: str | None = None,
) -> list[PrefixRecord]:
    """Install `specs` from `channels` alone, in strict priority, and return what was installed.

    The name "conda-forge" stands for `settings.conda_forge`. `glibc` is the version to solve
    for when the environment will run in a build root rather than on this machine.
    `as_if_in` is the folder to write into files that name their prefix, in place of `prefix`.
    """
    from rattler import PrefixRecord

    _install(prefix, specs, channels, settings, glibc, as_if_in)
    return [PrefixRecord.from_path(path) for path in sorted(prefix.glob("conda-meta/*.json"))]


def can_solve(specs: Sequence[str], settings: Settings) -> bool:
    """Whether conda-forge has all of `specs` together. Nothing is installed."""
    try:
        _install(None, specs, ["conda-forge"], settings, glibc=None)
    except UnsolvableError:
        return False
    return True


def _install(
    prefix: Path | None,
    specs: Sequence[str],
    channels: Sequence[str | Path],
    settings: Settings,
    glibc: str | None,
    as_if_in: str | None = None,
) -> None:
    log = Log.start(f"conda-{cache.digest(str(prefix or specs))}", settings)
    with tempfile.TemporaryDirectory(prefix="rocforge-") as folder:
        request, conflict = Path(folder, "request.json"), Path(folder, "conflict.txt")
        fields = {
            "prefix": prefix and str(prefix.absolute()),
            "specs": list(specs),
            "channels": [_location(channel, settings) for channel in channels],
            "glibc": glibc,
            "as_if_in": as_if_in,
            "repodata": str(cache_folder("repodata", settings)),
            "pkgs": str(cache_folder("pkgs", settings)),
            "conflict": str(conflict),
        }
        request.write_text(json.dumps(fields))
        failure = f"Could not install {', '.join(specs)}"
        try:
            log.run(
                [sys.executable, "-P", Path(__file__).with_name("conda_worker.py"), request],
                failure=failure,
                next_step="If conda-forge is out of reach, set ROCFORGE_CONDA_FORGE to a mirror.",
            )
        except MachineError:
            if not conflict.exists():
                raise
            raise UnsolvableError(f"{failure}:\n{redact(conflict.read_text()).strip()}") from None
    log.path.unlink(missing_ok=True)  # conda-meta says the same, and prefixes come and go


def _location(channel: str | Path, settings: Settings) -> str:
    if channel == "conda-forge":
        channel = settings.conda_forge
    if isinstance(channel, Path) or channel.startswith(("/", "./", "../")):
        return Path(channel).resolve().as_uri()
    return channel
