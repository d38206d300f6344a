"""Files that go into rendered recipes as they are."""

import ast
import functools
from collections.abc import Mapping
from pathlib import Path, PurePath

import rocforge
from rocforge.resources import DATA

REPACK_REQUIREMENTS = ("patchelf 0.17.*", "python >=3.11,<3.12", "zstandard")


def data_files(*paths: str) -> dict[str, bytes]:
    return {PurePath(path).name: (DATA / path).read_bytes() for path in paths}


@functools.cache
def repack_tool() -> Mapping[str, bytes]:
    """`rocforge.elf.repack` and no more than it imports."""
    top = Path(rocforge.__file__).parents[1]
    files: dict[str, bytes] = {}
    waiting = ["rocforge.elf.repack.__main__"]
    while waiting:
        module = waiting.pop()
        stem = module.replace(".", "/")
        path = next((p for p in (f"{stem}.py", f"{stem}/__init__.py") if (top / p).is_file()), None)
        if not module.startswith("rocforge") or path is None or f"tools/{path}" in files:
            continue
        files[f"tools/{path}"] = code = (top / path).read_bytes()
        waiting.append(module.rpartition(".")[0])
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module:
                waiting += [node.module, *(f"{node.module}.{name.name}" for name in node.names)]
    return files
