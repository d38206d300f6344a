"""Time and memory of `rocforge audit`, beside ROCm's own listing tool.

    python benchmarks/audit.py FOLDER... [--thorough] [--generated] [--lister ROOT]

Each FOLDER is a ROCm stack: an environment, a channel, or usr/lib/x86_64-linux-gnu of a Debian
root. The exit code is 1 if the default audit of one takes more than 6 CPU seconds or 200 MB, which
is the target for ROCm 6.4. ROOT is a root that has roc-obj-ls, as Debian's with ROCm 5.7 does; the
tool is given just the libraries in which the audit found GPU code. Everything runs once to warm
the file cache, and is then measured.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocforge.output import print_table
from rocforge.roots.sandbox import Bubblewrap
from rocforge.verify.audit import audit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.bundles import plain_bundle
from support.elf import make_library

HEADER = ("what", "seconds", "CPU seconds", "memory MB")
MOST_CPU_SECONDS, MOST_MEGABYTES = 6, 200
TARGETS = ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx1030", "gfx1100"]
LIST_EACH = 'for library; do roc-obj-ls "$library" > /dev/null || exit 2; done'
# A child's peak memory starts from its parent's, so a small parent is put in between.
METER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
seconds = time.perf_counter() - started
print(os.waitstatus_to_exitcode(status), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.2f}", f"{self.megabytes:.0f}"]


def measure(command: list[str]) -> Cost:
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-S", "-c", METER, *command])
    code, seconds, cpu_seconds, kibibytes = map(float, output.split())
    if code not in (0, 1):  # 1 is a finding
        sys.exit(f"{command[0]} failed.")
    return Cost(seconds, cpu_seconds, kibibytes * 1024 / 1e6)


def measure_audit(path: Path, *options: str) -> Cost:
    return measure([sys.executable, "-m", "rocforge", "audit", "--json", *options, str(path)])


def lister_row(root: Path, folder: Path) -> list[str]:
    layers = audit([folder], thorough=False).layers
    libraries = [str(folder / layer.path) for layer in layers if layer.kind == "library"]
    command = Bubblewrap(root).wrap(
        ["sh", "-c", LIST_EACH, "sh", *libraries],
        env={"PATH": "/usr/bin"},
        cwd=folder,
        readable=[folder],
    )
    # CPU time and memory are not counted beyond the sandbox's process namespace.
    return [f"roc-obj-ls, {len(libraries)} libraries", measure(command).cells[0], "", ""]


def generated_rows() -> Iterator[list[str]]:
    bundle = plain_bundle(TARGETS, size=512)
    bundle += bytes(-len(bundle) % 4096)
    with tempfile.TemporaryDirectory() as name:
        for count in (1, 1_000, 10_000):
            library = make_library(Path(name, "libmany.so"), bundles=[bundle * count])
            yield [f"audit of {count:,} generated bundles", *measure_audit(library).cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--thorough", action="store_true", help="also measure --thorough")
    parser.add_argument("--generated", action="store_true", help="also measure many small bundles")
    parser.add_argument("--lister", type=Path, metavar="ROOT")
    arguments = parser.parse_args()
    rows, costs = [], []
    for folder in map(Path.resolve, arguments.folders):
        size = sum(path.lstat().st_size for path in folder.rglob("*"))
        title = f"audit of {folder.name}, {size / 1e9:.1f} GB"
        costs.append(measure_audit(folder))
        rows.append([title, *costs[-1].cells])
        if arguments.thorough:
            rows.append([f"{title}, --thorough", *measure_audit(folder, "--thorough").cells])
        if arguments.lister:
            rows.append(lister_row(arguments.lister, folder))
    print_table(HEADER, [*rows, *(generated_rows() if arguments.generated else ())])
    if any(c.cpu_seconds > MOST_CPU_SECONDS or c.megabytes > MOST_MEGABYTES for c in costs):
        sys.exit(f"That is over the target of {MOST_CPU_SECONDS} s and {MOST_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
