"""A GPU emulator that the user brings: a library to preload, with what it needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from rocforge.elf.linkage import is_elf
from rocforge.errors import InputError


@dataclass(frozen=True)
class Emulator:
    library: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    folders: Sequence[Path] = ()
    """Folders that it reads or writes. The library's own is always readable."""

    @classmethod
    def parse(cls, library: Path, assignments: Sequence[str], folders: Sequence[Path]) -> Self:
        """Check the values of --preload, --env and --mount."""
        library = library.expanduser().resolve()
        if not library.is_file() or not is_elf(library):
            raise InputError(f"{library} is not a shared library.", "Check --preload.")
        if " " in library.name or ":" in str(library):
            raise InputError(
                f"The dynamic loader cannot preload {library}.",
                "Give it a name with no space, in a path with no colon.",
            )
        places = [Path(os.path.normpath(folder.expanduser().absolute())) for folder in folders]
        if missing := [place for place in places if not place.is_dir()]:
            raise InputError(f"{missing[0]} is not a folder.", "Check --mount.")
        return cls(library, dict(map(_variable, assignments)), places)

    def all_variables(self) -> dict[str, str]:
        """Return the user's variables, with the loader's added in front of any that they set."""
        loader = {
            name: ":".join(filter(None, [value, self.variables.get(name)]))
            for name, value in preloading(self.library).items()
        }
        return {**self.variables, **loader}


def preloading(library: Path) -> dict[str, str]:
    """Return the variables that preload `library`. LD_PRELOAD cannot hold a path with a space."""
    if " " in str(library):
        return {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    return {"LD_PRELOAD": str(library)}


def _variable(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not name.isidentifier() or not (equals or name in os.environ):
        raise InputError(
            f"Cannot read --env {assignment!r}.",
            "Write NAME=VALUE, or the name of a variable that is set.",
        )
    return name, value if equals else os.environ[name]
