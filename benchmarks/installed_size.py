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

from rocforge.catalog.targets import set_label
from rocforge.cli.output import print_table
from rocforge.cli.request import plan_for
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.suppliers.measure import measure_inventory
from rocforge.suppliers.provide import provide_rocm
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
    plan = plan_for("magma", options.rocm, options.arch, supplier="debian", origin=options.origin)
    supply = provide_rocm(plan, settings, Progress())
    parts = measure_inventory(plan, supply, settings).parts
    rows, counted = [], set()
    with tempfile.TemporaryDirectory(dir=settings.scratch) as prefix:
        specs = [plan.package_name("magma"), f"rocm-{set_label(plan.targets)}"]
        channels = [options.channel, "conda-forge"]
        records = create_environment(Path(prefix), specs, channels, settings, glibc=plan.glibc)
        ours = {record.name.normalized: megabytes(Path(prefix), record.files) for record in records}
    for name, part in parts.items():
        packages = set(part.origin.get("packages", ())) - counted
        counted |= packages
        files = [file for package in packages for file in supply.root.packages[package].files]
        rows.append((name, megabytes(supply.root.path, files), ours[plan.package_name(name)]))

    theirs, mine = (sum(row[column] for row in rows) for column in (1, 2))
    lines = [(name, f"{a:.0f}", f"{b:.0f}") for name, a, b in (*rows, ("total", theirs, mine))]
    print_table(("component", "Debian MB", f"{options.arch} MB"), lines)
    print(f"1/{theirs / mine:.1f} of Debian's")
    return 0


if __name__ == "__main__":
    sys.exit(main())
