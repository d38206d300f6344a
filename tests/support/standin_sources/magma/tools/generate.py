"""Writes the stand-in's HIP sources, or the list of sources that CMake reads."""

import sys
from pathlib import Path

if sys.argv[1] == "sources":
    Path("magmablas_hip").mkdir(exist_ok=True)
    for kernel in Path("magmablas").glob("*.cu"):
        text = '#include "hip/hip_runtime.h"\n' + kernel.read_text()
        Path("magmablas_hip", f"{kernel.stem}.hip.cpp").write_text(text)
else:
    folders = ("control", "src", "magmablas_hip")
    sources = [str(path) for folder in folders for path in sorted(Path(folder).glob("*.cpp"))]
    Path("CMake.src.hip").write_text("\n".join(["set( libmagma_all", *sources, ")\n"]))
