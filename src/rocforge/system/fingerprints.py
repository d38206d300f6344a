"""Hashes of installed files, which are large and rarely change, so they are remembered."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rocforge.files import sha256_of, write_atomically
from rocforge.settings import Settings


class Fingerprints:
    def __init__(self, known: dict[str, list[str]]) -> None:
        self.known = known

    def of(self, path: Path) -> str:
        """The SHA-256 of a file, or of a folder's names and contents."""
        if path.is_dir():
            return self.of_all(sorted(filter(Path.is_file, path.rglob("*"))), path)
        status = path.stat()
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if self.known.get(str(path), [""])[0] != stamp:
            self.known[str(path)] = [stamp, sha256_of(path)]
        return self.known[str(path)][1]

    def of_all(self, paths: Iterable[Path], below: Path | None = None) -> str:
        named = [(str(p.relative_to(below or p.parent)), self.of(p)) for p in paths]
        return hashlib.sha256(json.dumps(named).encode()).hexdigest()


@contextmanager
def fingerprints(settings: Settings) -> Iterator[Fingerprints]:
    memo = settings.cache / "fingerprints.json"
    try:
        before = json.loads(memo.read_bytes())
    except (OSError, ValueError):
        before = {}
    hashes = Fingerprints(dict(before))
    yield hashes
    if hashes.known != before:
        current = {path: entry for path, entry in hashes.known.items() if Path(path).exists()}
        write_atomically(memo, json.dumps(current))
