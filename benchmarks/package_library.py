"""Packaging one library with conda-build's defaults, beside our way.

    python benchmarks/package_library.py [--rocm 6.4] [--arch LIST] [--component rocsolver]

Both run the same build script and pack the same pruned files. With its defaults conda-build scans
them for the prefix, rewrites run paths, checks links and compresses at level 19. Our time includes
normalizing the archive, indexing, and the audit that stands in for those checks.
"""

import argparse
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from rocforge.builders.conda_build import CONDA_BUILD, BuildSite
from rocforge.builders.normalize import normalize_archive
from rocforge.channel.folder import add_to_folder
from rocforge.cli.request import graph_for
from rocforge.output import print_table
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext, repackaged
from rocforge.settings import Settings
from rocforge.suppliers import provide_rocm
from rocforge.suppliers.measure import measure
from rocforge.system.cache import workspace
from rocforge.verify.audit import audit

_OPT_OUTS = re.compile(
    rb'^  (binary_relocation|detect_binary_\w+|overlinking_\w+|  - "\*").*\n', re.M
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rocm", default="6.4")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--component", default="rocsolver")
    options = parser.parse_args()

    settings, progress = Settings.from_environment(), Progress()
    graph = graph_for("magma", options.rocm, options.arch)
    rocm = provide_rocm(graph, settings, progress)
    node = measure(graph, rocm, settings)[options.component]
    recipe = RecipeContext(CONDA_BUILD.name, ()).recipe(repackaged(node)[0])
    plain = recipe.files | {"meta.yaml": _OPT_OUTS.sub(b"", recipe.files["meta.yaml"])}

    with workspace(settings) as place:
        channel = place.folder / "channel"
        add_to_folder(channel, [])
        site = BuildSite(rocm, place, channel, len(os.sched_getaffinity(0)), settings, progress)

        def defaults() -> Path:
            builder = replace(CONDA_BUILD, archive_settings={"pkg_format": "2"})
            return builder.build(replace(recipe, files=plain), site)

        def ours() -> Path:
            package = place.folder / recipe.file_name
            normalize_archive(CONDA_BUILD.build(recipe, site), recipe, package, site.jobs)
            add_to_folder(channel, [package])
            if not audit([package], graph.stack.targets, place.folder).passed:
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
