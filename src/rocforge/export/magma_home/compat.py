"""Compiling the compatibility library, for a package that is installed without its channel."""

import os
from pathlib import Path

from rocforge.elf.lower_glibc import COMPAT_LIBRARY
from rocforge.progress import Progress
from rocforge.recipe.glibc_compat import compat_recipe
from rocforge.settings import Settings
from rocforge.system.old_toolchain import OldToolchain
from rocforge.system.process import Log


def compile_compat(prefix: Path, scratch: Path, settings: Settings, progress: Progress) -> None:
    """Run the script of the library's recipe, which puts it into `prefix`."""
    toolchain = OldToolchain.install(settings, progress)
    recipe = compat_recipe(is_standalone=False)
    folder = recipe.write(scratch)
    variables = {"PREFIX": str(prefix), "RECIPE_DIR": str(folder), "SRC_DIR": str(folder)}
    Log.start(recipe.stem, settings).run(
        ["bash", folder / "build.sh"],
        env=variables | {"PATH": f"{toolchain.gcc.parent}:{os.defpath}"},
        failure=f"Compiling {COMPAT_LIBRARY} failed",
    )
