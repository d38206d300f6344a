"""Zipping a folder so that the same files give the same bytes."""

import os
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path

from rocforge.progress import Progress


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def write_zip(
    files: Sequence[Path], root: Path, archive: Path, level: int, progress: Progress
) -> None:
    """Files are streamed, and ZIP64 is used where one or all of them are too large without."""
    total, done = sum(path.stat().st_size for path in files), 0
    with zipfile.ZipFile(
        archive, "w", zipfile.ZIP_DEFLATED, compresslevel=level, strict_timestamps=False
    ) as output:
        for count, path in enumerate(files, 1):
            status = path.stat()
            path.chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            os.utime(path, (0, 0))  # becomes 1980, a zip's earliest, in any time zone
            output.write(path, path.relative_to(root))
            done += status.st_size
            progress.advance(count, len(files), "files", done / max(total, 1))
