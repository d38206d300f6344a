"""Time and memory of `rocforge audit`, beside ROCm's own listing tool.

    python benchmarks/audit.py FOLDER [--lister ROOT]

FOLDER is a ROCm stack, such as usr/lib/x86_64-linux-gnu of a Debian root with ROCm 6.4. ROOT is a
root that has roc-obj-ls, as Debian's with ROCm 5.7 does; the tool is given just the libraries in
which the audit found GPU code. Everything runs once to warm the file cache, then is measured.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from rocforge.cli.output import print_table
from rocforge.roots.sandbox import Bubblewrap
from rocforge.verify.audit import audit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.bundles import plain_bundle
from support.elf import make_library

HEADER = ("what", "bundles", "seconds", "CPU seconds", "memory MB")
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


def measure(command: list[str]) -> list[str]:
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-S", "-c", METER, *command])
    code, seconds, cpu, memory = map(float, output.split())
    if code not in (0, 1):  # 1 is a finding
        sys.exit(f"{command[0]} failed.")
    return [f"{seconds:.2f}", f"{cpu:.2f}", f"{memory * 1024 / 1e6:.0f}"]


def measure_audit(path: Path) -> list[str]:
    return measure([sys.executable, "-m", "rocforge", "audit", "--json", str(path)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--lister", type=Path, metavar="ROOT")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    size = sum(path.lstat().st_size for path in folder.rglob("*"))
    libraries = [layer for layer in audit([folder]).layers if layer.kind == "library"]
    bundles = str(sum(sum(layer.parts.values()) for layer in libraries))
    rows = [[f"rocforge audit, {size / 1e9:.1f} GB", bundles, *measure_audit(folder)]]
    if arguments.lister:
        command = Bubblewrap(arguments.lister).wrap(
            ["sh", "-c", LIST_EACH, "sh", *(str(folder / layer.path) for layer in libraries)],
            env={"PATH": "/usr/bin"},
            cwd=folder,
            readable=[folder],
        )
        # CPU time and memory are not counted beyond the sandbox's process namespace.
        rows.append(
            [f"roc-obj-ls, {len(libraries)} libraries", bundles, measure(command)[0], "", ""]
        )
    with tempfile.TemporaryDirectory() as name:
        bundle = plain_bundle(TARGETS, size=16)
        bundle += bytes(-len(bundle) % 4096)
        for count in (1, 1_000, 10_000):
            library = make_library(Path(name, "libmany.so"), bundles=[bundle * count])
            rows.append(["rocforge audit, generated", str(count), *measure_audit(library)])
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
