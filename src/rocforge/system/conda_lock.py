"""The lock of the tool environments: each one's files on conda-forge, with their hashes."""

import functools
import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from rocforge.files import write_atomically
from rocforge.resources import DATA

LOCK = DATA / "recipes/locks/conda-tools.toml"
OLDEST_GLIBC = "2.17"
"""The environments are solved for this glibc, so that one lock serves every host."""

_HEADER = """\
# The conda-forge packages of each tool that rocforge installs, with their SHA-256.
# `rocforge lock tools` solves each `specs` list again. To lock another tool, add its list and run
# `rocforge lock tools --keep-versions`.
format = 1
"""

Specs = tuple[str, ...]


def key_of(specs: Iterable[str]) -> Specs:
    return tuple(sorted(set(specs)))


@functools.cache
def read_lock(path: Path) -> dict[Specs, dict[str, str]]:
    """Return each environment's hashes by file name."""
    environments = tomllib.loads(path.read_text("utf-8"))["environment"]
    return {key_of(entry["specs"]): entry.get("files", {}) for entry in environments}


def read_revision(path: Path) -> int:
    """Return the number that rises whenever a refresh changes an environment."""
    return int(tomllib.loads(path.read_text("utf-8")).get("revision", 0))


def write_lock(path: Path, environments: Mapping[Specs, Mapping[str, str]], revision: int) -> None:
    lines = [f"{_HEADER}revision = {revision}\n"]
    for specs, files in sorted(environments.items()):
        lines += ["[[environment]]", f"specs = {json.dumps(specs)}", "[environment.files]"]
        lines += [*(f'"{file}" = "{files[file]}"' for file in sorted(files)), ""]
    write_atomically(path, "\n".join(lines))
    read_lock.cache_clear()
