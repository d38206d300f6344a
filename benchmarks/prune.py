"""Time and memory of `rocforge prune`, verification included, and how close its result is to ideal.

    python benchmarks/prune.py [--arch LIST] LIBRARY...

The ideal size is the library's host code (all but .hip_fatbin) plus the kept code objects.
Debian's librocsolver.so of ROCm 6.4 is the 2 GB case, and that of 7.2 is the largest with
compressed bundles. For those, "plain zstd" is the time that one thread of the same zstd takes to
decompress every bundle and compress the kept code at level 3. It hashes and writes nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import zstandard

from rocforge.catalog.targets import GpuTarget, parse_targets
from rocforge.elf.bundles import FATBIN, read_bundles
from rocforge.elf.image import CHUNK, open_image
from rocforge.elf.offload import ZSTD, in_stored_order
from rocforge.output import print_table

HEADER = ("library", "MB", "pruned MB", "over ideal", "seconds", "CPU seconds", "memory MB")
BESIDE_ZSTD = ("plain zstd seconds", "its CPU seconds", "ratio")


def ideal_size(original: Path, pruned: Path) -> int:
    with open_image(original) as image:
        host = image.file.size - sum(section.size for section in image.sections_named(FATBIN))
    return host + sum(
        bundle.size if bundle.envelope else sum(entry.size for entry in bundle.entries)
        for bundle in read_bundles(pruned)
    )


def plain_zstd(library: Path, gpus: Sequence[GpuTarget]) -> tuple[float, float]:
    """Return the seconds by the clock, and those of CPU time."""
    bundles = [b for b in read_bundles(library) if b.envelope and b.envelope.method == ZSTD]
    started, cpu_started = time.perf_counter(), time.process_time()
    decompressor, compressor = zstandard.ZstdDecompressor(), zstandard.ZstdCompressor(3)
    with library.open("rb") as file:
        for bundle in bundles:
            file.seek(bundle.offset + bundle.envelope.header_size)
            content = decompressor.stream_reader(file, closefd=False)
            output = compressor.compressobj()
            for entry in in_stored_order(bundle.entries):
                if entry.target and any(entry.target.may_run_on(gpu) for gpu in gpus):
                    content.seek(entry.offset)
                    for start in range(0, entry.size, CHUNK):
                        output.compress(content.read(min(CHUNK, entry.size - start)))
            content.seek(bundle.envelope.content_size)
            output.flush()
    if not bundles:
        return 0, 0
    return time.perf_counter() - started, time.process_time() - cpu_started


def measure(library: Path, arch: str, output: Path) -> list[str]:
    command = [sys.executable, "-m", "rocforge", "prune", library, "--arch", arch, "-o", output]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"Pruning {library} failed.")
    size = output.stat().st_size
    zstd, zstd_cpu = plain_zstd(library, parse_targets(arch))
    return [
        library.name,
        f"{library.stat().st_size / 1e6:.0f}",
        f"{size / 1e6:.1f}",
        f"{size / ideal_size(library, output) - 1:.1%}",
        f"{seconds:.1f}",
        f"{usage.ru_utime + usage.ru_stime:.1f}",
        f"{usage.ru_maxrss * 1024 / 1e6:.0f}",
        *((f"{zstd:.1f}", f"{zstd_cpu:.1f}", f"{seconds / zstd:.2f}") if zstd else "---"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="+", type=Path, metavar="LIBRARY")
    parser.add_argument("--arch", default="gfx1100")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "pruned.so")
        rows = [measure(path, arguments.arch, output) for path in arguments.libraries]
    print_table((*HEADER, *BESIDE_ZSTD), rows)


if __name__ == "__main__":
    main()
