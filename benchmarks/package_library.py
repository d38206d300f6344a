"""Packaging one library with conda-build's defaults, beside our way.

    python benchmarks/package_library.py [--rocm 6.4] [--arch LIST] [--component rocsolver]

Both run the same build script and pack the same pruned files. With its defaults conda-build scans
them for the prefix, rewrites run paths, checks links and compresses at level 19. Our time includes
sealing, indexing, and the audit that stands in for those checks.
"""

import argparse
import os
import re
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from rocforge.builders.conda_build import Builder
from rocforge.builders.normalize import normalize_archive
from rocforge.channel.folder import add_to_folder
from rocforge.cli.output import print_table
from rocforge.cli.request import plan_for
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.settings import Settings
from rocforge.suppliers.measure import measure_inventory
from rocforge.suppliers.provide import provide_rocm
from rocforge.system.workspace import workspace
from rocforge.verify.audit import audit

_OPT_OUTS = re.compile(
    rb'^  (binary_relocation|detect_binary_\w+|overlinking_\w+|  - "\*").*\n', re.M
)


@dataclass(frozen=True)
class DefaultBuilder(Builder):
    def _condarc(self):
        return super()._condarc() | {"conda_build": {"pkg_format": "2"}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rocm", default="6.4")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--component", default="rocsolver")
    options = parser.parse_args()

    settings, progress = Settings.from_environment(), Progress()
    plan = plan_for("magma", options.rocm, options.arch)
    supply = provide_rocm(plan, settings, progress)
    context = RecipeContext(plan, measure_inventory(plan, supply, settings), {}, "conda-build")
    recipe = context.repackaged(options.component)[0]
    plain = recipe.files | {"meta.yaml": _OPT_OUTS.sub(b"", recipe.files["meta.yaml"])}

    with workspace(settings) as place:
        how = ("conda-build", supply, place, len(os.sched_getaffinity(0)), settings, progress)
        channel = place.folder / "channel"
        add_to_folder(channel, [])

        def defaults() -> Path:
            return DefaultBuilder(*how).build(replace(recipe, files=plain), channel)

        def ours() -> Path:
            builder, package = Builder(*how), place.folder / recipe.file_name
            normalize_archive(builder.build(recipe, channel), recipe, package, builder.jobs)
            add_to_folder(channel, [package])
            if not audit([package], plan.targets, place.folder).passed:
                sys.exit("The package failed the audit.")
            return package

        results = {}
        for way in (defaults, ours):
            with progress.step(f"Packaging {options.component}: {way.__name__}"):
                started = time.monotonic()
                size = way().stat().st_size
                results[way.__name__] = (time.monotonic() - started, size / 1e6)

    print_table(
        ("way", "seconds", "MB"), [(k, f"{t:.1f}", f"{s:.1f}") for k, (t, s) in results.items()]
    )
    (slow, small), (quick, large) = results.values()
    print(f"{slow / quick:.1f} times as fast, and {large / small - 1:+.1%} in size")
    return 0


if __name__ == "__main__":
    sys.exit(main())
