"""A few-file stand-in for MAGMA 2.9.0's source, which compiles in seconds."""

import shutil
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).parent / "standin_sources" / "magma"
MISSING_ROUTINE = "dnonesuch_"


def standin_magma(folder, *, generated=True, missing_routine=False):
    """Write the source tree as `folder` and return it. The same arguments give the same bytes.

    Unless `generated`, it is like a git checkout: `make generate` and `make CMake.src.hip` have
    yet to run, and they call `python`. With `missing_routine` the library calls a LAPACK routine
    that nothing provides, and links all the same, so that only loading it shows the fault.
    """
    folder = Path(folder)
    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
    if missing_routine:
        (folder / "src/missing.cpp").write_text(
            f'extern "C" void {MISSING_ROUTINE}();\n'
            f'extern "C" void magma_dnonesuch() {{ {MISSING_ROUTINE}(); }}\n'
        )
        with (folder / "CMakeLists.txt").open("a") as project:
            project.write("target_link_libraries(magma -Wl,-z,undefs)\n")
    if generated:
        for step in ("sources", "list"):
            subprocess.run([sys.executable, "tools/generate.py", step], cwd=folder, check=True)
    return folder
