"""The installed size of one GPU's packages, beside Debian's packages of the same libraries.

    make magma-rocm6.4 FROM=binary PYTORCH_ROCM_ARCH="gfx90a gfx1100"
    python benchmarks/installed_size.py output [--rocm 6.4] [--from binary] [--arch gfx1100]

Debian's side is the packages that each of ours names in its provenance, so it has no compiler and
no sparse MAGMA. Neither side counts BLAS, libstdc++ or anything else that comes from conda-forge.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from rocforge.cli.request import graph_for
from rocforge.output import print_table
from rocforge.progress import Progress
from rocforge.resolve.identity import set_label
from rocforge.settings import Settings
from rocforge.suppliers import provide_rocm
from rocforge.suppliers.measure import measure
from rocforge.system.conda import create_environment


def megabytes(root: Path, files) -> float:
    return sum((root / str(name).lstrip("/")).lstat().st_size for name in files) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("channel", type=Path)
    parser.add_argument("--rocm", default="6.4")
    parser.add_argument("--from", dest="origin", default="binary")
    parser.add_argument("--arch", default="gfx1100")
    options = parser.parse_args()

    settings = Settings.from_environment()
    graph = graph_for("magma", options.rocm, options.arch, supplier="debian", origin=options.origin)
    rocm = provide_rocm(graph, settings, Progress())
    graph = measure(graph, rocm, settings)
    rows, counted = [], set()
    with tempfile.TemporaryDirectory(dir=settings.scratch) as prefix:
        specs = [graph.root.package, f"rocm-{set_label(graph.stack.targets)}"]
        channels = [options.channel, "conda-forge"]
        records = create_environment(Path(prefix), specs, channels, settings)
        ours = {record.name.normalized: megabytes(Path(prefix), record.files) for record in records}
    for node in graph:
        packages = set(node.info.supplied.get("packages", ())) - counted
        counted |= packages
        files = [file for package in packages for file in rocm.root.packages[package].files]
        rows.append((node.name, megabytes(rocm.root.path, files), ours[node.package]))

    theirs, mine = (sum(row[column] for row in rows) for column in (1, 2))
    lines = [(name, f"{a:.0f}", f"{b:.0f}") for name, a, b in (*rows, ("total", theirs, mine))]
    print_table(("component", "Debian MB", f"{options.arch} MB"), lines)
    print(f"1/{theirs / mine:.1f} of Debian's")
    return 0


if __name__ == "__main__":
    sys.exit(main())
