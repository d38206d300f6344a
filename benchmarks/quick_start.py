"""The quick start from nothing, beside that of an older release.

    python benchmarks/quick_start.py OLD_CHECKOUT [--arch LIST] [--folder DIR] [--only old|new]

Each side gets a copy of its checkout's tracked files and an empty cache, and runs
`make magma-rocm6.4 FROM=binary`. They run one after the other, so use an idle machine. It needs
25 GB in DIR. An older release has no lock, so sid must still have ROCm 6.4.

The times are whole, and then without the smoke test's checks, which this release has more of.
Those count from the audit's verdict to the end of the step; installing and auditing stay in.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.cli.output import print_table

_COMMAND = ("make", "magma-rocm6.4", "FROM=binary")
_CHECKOUT = Path(__file__).resolve().parents[1]
_AUDITED = "audit: every layer serves"


@dataclass
class Run:
    wall: float = 0
    cpu: float = 0
    smoke: float = 0
    """The part of `wall` that the smoke test's checks took."""
    disk: int = 0
    """The most by which the disk's free space fell."""
    lines: list[tuple[float, str]] = field(default_factory=list)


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
    started, cpu_before = time.monotonic(), children_cpu_seconds()
    with subprocess.Popen(
        _COMMAND,
        cwd=folder / "checkout",
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as make:
        for line in make.stdout or ():
            run.lines.append((time.monotonic() - started, line))
            print(f"{run.lines[-1][0]:6.1f}  {line}", end="", file=sys.stderr, flush=True)
    finished.set()
    if make.returncode:
        sys.exit(f"The quick start of {checkout} failed.")
    run.wall, run.cpu = time.monotonic() - started, children_cpu_seconds() - cpu_before
    run.smoke = smoke_seconds(run.lines)
    return run


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def smoke_seconds(lines: list[tuple[float, str]]) -> float:
    """Add up the time of the indented lines that follow each verdict of the audit."""
    total, previous = 0.0, None
    for moment, line in lines:
        if _AUDITED in line:
            previous = moment
        elif previous is not None and line.startswith(" "):
            total, previous = total + moment - previous, moment
        else:
            previous = None
    return total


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

    rows = [
        (side, *(f"{n:.1f}" for n in (run.wall, run.wall - run.smoke, run.cpu, run.disk / 1e9)))
        for side, run in runs.items()
    ]
    print_table(("release", "seconds", "without smoke checks", "CPU seconds", "disk GB"), rows)
    if not options.only:
        old, new = runs.values()
        apart = (old.wall - old.smoke) / (new.wall - new.smoke)
        print(f"{old.wall / new.wall:.2f} times as fast, and {apart:.2f} without the smoke checks")
    return 0


if __name__ == "__main__":
    sys.exit(main())
