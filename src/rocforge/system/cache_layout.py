"""What the cache holds, and how rocforge tells its own entries from a user's files.

ROCFORGE_CACHE may name a folder that has other things in it, even under the names that rocforge
uses. So nothing is counted or deleted merely for lying in `downloads/` or `sources/`.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.files import write_atomically
from rocforge.settings import Settings
from rocforge.system.cache import MARKER, lock_of

IN_USE = "in-use.lock"
_LAYOUT = "rocforge-cache.json"
_FORMAT = 1

_HASHED_NAME = re.compile(r"(.+-)?[0-9a-f]{16,}|.+_h[0-9a-f]{8}_\d+")
_CCACHE_NAME = re.compile(r"[0-9a-f]|tmp|lock|CACHEDIR\.TAG|ccache\.conf")
_REPODATA_NAME = re.compile(r"[0-9a-f]{8,}\.[\w.-]+|shards-v\d+")


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _is_cached_folder(path: Path) -> bool:
    """`cache.ensure` leaves three signs. An entry that is half made or half deleted has two."""
    marker, lock = _is_empty_file(path / MARKER), _is_empty_file(lock_of(path))
    return path.is_dir() and marker + lock + bool(_HASHED_NAME.fullmatch(path.name)) >= 2


def _is_conda_slot(path: Path) -> bool:
    return path.name.isdigit() and path.is_dir() and _is_empty_file(lock_of(path))


def _is_unpacked_package(path: Path) -> bool:
    return path.name.count("-") >= 2 and path.is_dir() and lock_of(path).is_file()


def _is_log(path: Path) -> bool:
    """Each log starts with the command that was run."""
    if path.suffix != ".log" or not path.is_file():
        return False
    with path.open("rb") as log:
        return log.read(2) in (b"$ ", b"")


@dataclass(frozen=True)
class Kind:
    description: str
    is_entry: Callable[[Path], object] = _is_cached_folder
    trimmed: bool = False
    """Whether its least recently used entries go when the cache is over its limit."""
    exclusive: bool = False
    """Whether it needs a folder to itself, because a user's entries would look just like ours."""


KINDS = {
    "roots": Kind("build and test roots", trimmed=True),
    "debs": Kind("unpacked Debian packages, beyond what the roots share", trimmed=True),
    "packages": Kind("finished packages", trimmed=True),
    "ccache": Kind("compiled objects", lambda p: _CCACHE_NAME.fullmatch(p.name), exclusive=True),
    "tools": Kind("conda-build and other tools"),
    "downloads": Kind("source archives", trimmed=True),
    "sources": Kind("unpacked sources", trimmed=True),
    "conda": Kind("conda-forge's packages, for conda-build", _is_conda_slot),
    "pkgs": Kind(
        "conda-forge's packages, for tools and tests", _is_unpacked_package, exclusive=True
    ),
    "repodata": Kind(
        "conda-forge's index", lambda p: _REPODATA_NAME.fullmatch(p.name), exclusive=True
    ),
    "apt": Kind("apt's package lists"),
    "logs": Kind("logs", _is_log, exclusive=True),
    "tests": Kind("the test suite's stand-ins"),
}


def entries(kind: str, settings: Settings) -> Iterator[Path]:
    """Yield the files and folders of one kind that rocforge made. This writes nothing."""
    folder = settings.cache / _read_layout(settings.cache).get(kind, kind)
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        try:
            if not path.is_symlink() and KINDS[kind].is_entry(path):
                yield path
        except (FileNotFoundError, PermissionError):
            continue  # a running build has just removed it, or it is another user's


def cache_folder(kind: str, settings: Settings) -> Path:
    """Return the folder of one kind, which is made if it is missing."""
    folder = settings.cache / prepare(settings).get(kind, kind)
    folder.mkdir(exist_ok=True)
    return folder


def prepare(settings: Settings) -> dict[str, str]:
    """Make the cache, and record which folder each exclusive kind has. Return those names."""
    layout = settings.cache / _LAYOUT
    if not layout.exists():
        from filelock import FileLock

        settings.cache.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_of(layout)):
            folders = _read_layout(settings.cache)
            write_atomically(layout, json.dumps({"format": _FORMAT, "folders": folders}) + "\n")
    return _read_layout(settings.cache)


def _read_layout(cache: Path) -> dict[str, str]:
    """Return the recorded names, or those that a first use of this folder would record."""
    try:
        layout = json.loads((cache / _LAYOUT).read_bytes())
        if layout["format"] == _FORMAT:
            return dict(layout["folders"])
    except FileNotFoundError:
        # A cache from before the layout was recorded has this lock, and the usual names.
        is_cache = (cache / IN_USE).exists()
        return {
            name: f"rocforge-{name}" if os.path.lexists(cache / name) and not is_cache else name
            for name, kind in KINDS.items()
            if kind.exclusive
        }
    except (ValueError, LookupError, TypeError):
        pass
    raise MachineError(
        f"{cache / _LAYOUT} is damaged, or was written by a newer rocforge.",
        "Upgrade rocforge, or set ROCFORGE_CACHE to another folder.",
    )
