"""What build scripts run: `take ORDER` repackages a component, `prune FILE...` prunes in place.

As in any conda build script, the rest comes from the environment: PREFIX, SRC_DIR, PKG_NAME,
ROCM_PATH, and KEEP_TARGETS, which lists the GPUs whose code to keep (all, if it is empty).
"""

import os
import shutil
import sys
from pathlib import Path

from rocforge.catalog.targets import GpuTarget, parse_targets
from rocforge.elf.bundles import read_bundles
from rocforge.elf.prune import prune_library
from rocforge.elf.repack.assemble import assemble, copy_licences
from rocforge.elf.repack.selection import Tree, select
from rocforge.elf.repack.spec import RepackSpec
from rocforge.errors import MachineError, RocforgeError


def take(order_file: str) -> None:
    order = RepackSpec.from_json(Path(order_file).read_text())
    selection = select(order, Tree(Path(os.environ["ROCM_PATH"])))
    prefix = Path(os.environ["PREFIX"])
    if not (patchelf := shutil.which("patchelf")):
        raise MachineError("patchelf is missing.", "Add it to the recipe's build requirements.")
    assemble(selection, order.component, prefix, _kept_targets(), Path(patchelf))
    copy_licences(selection, Path(os.environ["SRC_DIR"], "licences"))
    copy_licences(selection, prefix / "share/licenses" / os.environ["PKG_NAME"])


def prune(*files: str) -> None:
    if gpus := _kept_targets():
        for path in filter(read_bundles, map(Path, files)):
            prune_library(path, path, gpus)


def _kept_targets() -> tuple[GpuTarget, ...] | None:
    targets = os.environ.get("KEEP_TARGETS")
    return parse_targets(targets) if targets else None


if __name__ == "__main__":
    try:
        (take if sys.argv[1] == "take" else prune)(*sys.argv[2:])
    except RocforgeError as error:
        sys.exit(f"error: {error}")
