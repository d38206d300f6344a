"""Time and memory of `rocforge prune`, proofs included, and how close the result is to ideal.

    python benchmarks/prune.py [--arch LIST] LIBRARY...

The ideal size is the library's host code (all but .hip_fatbin) plus the kept code objects.
Debian's librocsolver.so of ROCm 6.4 is the 2 GB case.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rocforge.cli.output import print_table
from rocforge.elf.bundles import FATBIN, read_bundles
from rocforge.elf.image import open_image

HEADER = ("library", "MB", "pruned MB", "over ideal", "seconds", "CPU seconds", "memory MB")


def ideal_size(original: Path, pruned: Path) -> int:
    with open_image(original) as image:
        host = image.file.size - sum(section.size for section in image.sections_named(FATBIN))
    return host + sum(
        bundle.size if bundle.envelope else sum(entry.size for entry in bundle.entries)
        for bundle in read_bundles(pruned)
    )


def measure(library: Path, arch: str, output: Path) -> list[str]:
    command = [sys.executable, "-m", "rocforge", "prune", library, "--arch", arch, "-o", output]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"Pruning {library} failed.")
    size = output.stat().st_size
    return [
        library.name,
        f"{library.stat().st_size / 1e6:.0f}",
        f"{size / 1e6:.1f}",
        f"{size / ideal_size(library, output) - 1:.1%}",
        f"{seconds:.1f}",
        f"{usage.ru_utime + usage.ru_stime:.1f}",
        f"{usage.ru_maxrss * 1024 / 1e6:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="+", type=Path, metavar="LIBRARY")
    parser.add_argument("--arch", default="gfx1100")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "pruned.so")
        print_table(HEADER, [measure(path, arguments.arch, output) for path in arguments.libraries])


if __name__ == "__main__":
    main()
