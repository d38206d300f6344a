"""The quick start from nothing, beside that of an older release.

    python benchmarks/quick_start.py OLD_CHECKOUT [--arch LIST] [--folder DIR] [--only old|new]

Each side gets a copy of its checkout's tracked files and an empty cache, and runs
`make magma-rocm6.4 FROM=binary`. They run one after the other, so use an idle machine. It needs
20 GB in DIR. An older release has no lock, so sid must still have ROCm 6.4.

The seconds are given whole, and then without the smoke test's checks, of which this release has
more. Those count from the audit's verdict to the end of the step; installing and auditing stay in.
Each line of output is shown after its wall and CPU time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Self

import psutil

from rocforge.output import print_table

_COMMAND = ("make", "magma-rocm6.4", "FROM=binary")
_CHECKOUT = Path(__file__).resolve().parents[1]
_AUDITED = "audit: every layer serves"


@dataclass(frozen=True)
class Seconds:
    wall: float = 0
    cpu: float = 0

    def __sub__(self, other: Self) -> "Seconds":
        return Seconds(self.wall - other.wall, self.cpu - other.cpu)


@dataclass
class Run:
    lines: list[tuple[Seconds, str]] = field(default_factory=list)
    whole: Seconds = field(default_factory=Seconds)
    disk: int = 0
    """The most by which the disk's free space fell."""

    @property
    def without_smoke_checks(self) -> Seconds:
        """Leave out the time of the indented lines that follow each verdict of the audit."""
        rest, previous = self.whole, None
        for moment, line in self.lines:
            if _AUDITED in line:
                previous = moment
            elif previous and line.startswith(" "):
                rest, previous = rest - (moment - previous), moment
            else:
                previous = None
        return rest


def now() -> Seconds:
    """Return the clock, and the CPU time of all that this process has started."""
    cpu = os.times().children_user + os.times().children_system
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            cpu += sum(process.cpu_times()[:4])  # its own, and that of its ended children
    return Seconds(time.monotonic(), cpu)


def copy_tracked_files(checkout: Path, copy: Path) -> None:
    listing = subprocess.run(["git", "-C", checkout, "ls-files", "-z"], capture_output=True)
    if listing.returncode:
        sys.exit(f"{checkout} is not a git checkout.")
    for name in filter(None, os.fsdecode(listing.stdout).split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(checkout / name, copy / name, follow_symlinks=False)


def quick_start(checkout: Path, folder: Path, arch: str) -> Run:
    copy_tracked_files(checkout, folder / "checkout")
    environment = os.environ | {
        "ROCFORGE_CACHE": str(folder / "cache"),
        "ROCFORGE_SCRATCH": "",
        "PIP_CACHE_DIR": str(folder / "pip"),
        "UV_CACHE_DIR": str(folder / "uv"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTORCH_ROCM_ARCH": arch,
    }
    run, finished, free = Run(), threading.Event(), shutil.disk_usage(folder).free

    def watch_disk() -> None:
        while not finished.wait(0.5):
            run.disk = max(run.disk, free - shutil.disk_usage(folder).free)

    threading.Thread(target=watch_disk, daemon=True).start()
    started = now()
    with subprocess.Popen(
        _COMMAND,
        cwd=folder / "checkout",
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as make:
        for line in make.stdout or ():
            run.lines.append((moment := now() - started, line))
            print(f"{moment.wall:6.1f} {moment.cpu:6.1f}  {line}", end="", file=sys.stderr)
    run.whole = now() - started
    finished.set()
    if make.returncode:
        sys.exit(f"The quick start of {checkout} failed.")
    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old", type=Path, metavar="OLD_CHECKOUT")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--folder", type=Path, metavar="DIR")
    parser.add_argument("--only", choices=["old", "new"])
    options = parser.parse_args()

    runs = {}
    for side, checkout in (("old", options.old), ("new", _CHECKOUT)):
        if options.only in (None, side):
            with tempfile.TemporaryDirectory(prefix="quick-start-", dir=options.folder) as folder:
                runs[side] = quick_start(checkout, Path(folder).resolve(), options.arch)

    times = {
        side: (*astuple(run.whole), *astuple(run.without_smoke_checks))
        for side, run in runs.items()
    }
    rows = [
        (side, *(f"{seconds:.1f}" for seconds in times[side]), f"{run.disk / 1e9:.1f}")
        for side, run in runs.items()
    ]
    if not options.only:
        ratios = (old / new for old, new in zip(*times.values(), strict=True))
        rows.append(("old / new", *(f"{ratio:.2f}" for ratio in ratios), ""))
    print_table(("release", "wall", "CPU", "wall, no checks", "CPU, no checks", "disk GB"), rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
