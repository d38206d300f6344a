"""The repackaging tool that build scripts run: `rocforge.repack` and what it imports."""

import ast
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import rocforge
from rocforge.recipe.recipe import Recipe, render_template
from rocforge.resolve.identity import TOOL_PACKAGE
from rocforge.settings import DATA

TOOL_VERSION = 4
"""Raise this whenever the tool would write other bytes. It is part of every package's name."""
TOOL_REQUIREMENTS = ("patchelf 0.17.*", "python >=3.11,<3.12", "zstandard")
LAUNCHER = "bin/rocforge-python"
ROOT_PACKAGES = "share/root-packages.json"
"""Where a builder puts the list of its build root's packages, which the launcher then names."""

# What build scripts run, and what their own Python files import beyond that.
_ENTRIES = ("rocforge.repack.__main__", "rocforge.elf.relink")
_TOP = Path(rocforge.__file__).parents[1]


def tool_recipe() -> Recipe:
    """The tool as a package, for recipes that are built without rocforge."""
    meta = render_template(
        "recipes/repack/meta.yaml.j2",
        name=TOOL_PACKAGE,
        version=TOOL_VERSION,
        requirements=TOOL_REQUIREMENTS,
    )
    files = {f"tool/{name}": content for name, content in tool_files().items()}
    return Recipe(TOOL_PACKAGE, str(TOOL_VERSION), "0", TOOL_PACKAGE, {**files, "meta.yaml": meta})


@functools.cache
def tool_files() -> Mapping[str, bytes]:
    """The files of the installed tool, by their paths below its prefix."""
    return {
        LAUNCHER: (DATA / "recipes/repack" / Path(LAUNCHER).name).read_bytes(),
        f"share/licenses/{TOOL_PACKAGE}/LICENSE": (DATA / "LICENSE").read_bytes(),
        **{f"share/{TOOL_PACKAGE}/{path}": code for path, code in code_of(*_ENTRIES).items()},
    }


def code_of(*modules: str) -> dict[str, bytes]:
    """These modules of rocforge's, all that they import, and the tables beside those, by path."""
    paths = set(_with_imports(modules))
    paths |= {table for path in paths for table in path.parent.glob("*.toml")}
    return {str(path.relative_to(_TOP)): path.read_bytes() for path in sorted(paths)}


def _with_imports(modules: Iterable[str]) -> Iterator[Path]:
    seen, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        stem = _TOP / module.replace(".", "/")
        path = next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)
        if not module.startswith("rocforge") or path is None or path in seen:
            continue
        seen.add(path)
        yield path
        waiting.append(module.rpartition(".")[0] or module)
        statements = filter(_is_run, ast.parse(path.read_bytes()).body)
        for node in (node for statement in statements for node in ast.walk(statement)):
            if isinstance(node, ast.ImportFrom) and node.module:
                waiting += [node.module, *(f"{node.module}.{name.name}" for name in node.names)]


def _is_run(statement: ast.stmt) -> bool:
    return not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING")
