"""A rendered recipe: the files of one folder, and the one package that they make."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from rocforge.errors import InputError
from rocforge.resolve.plan import TargetSet
from rocforge.resources import DATA
from rocforge.system.cache import remove_tree

CONFIG = "conda_build_config.yaml"
PROVENANCE = "provenance.json"

_LOCAL_SOURCE = re.compile(rb'^([ -]+(?:path|url): )"(?:file:)?/.*', re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    name: str
    version: str
    build: str
    folder: str
    files: Mapping[str, bytes]
    provenance: Mapping[str, Any] = field(default_factory=dict)
    targets: TargetSet | None = None
    """The set that the package belongs to; None if it belongs to all."""
    python: str | None = None
    reads: Sequence[Path] = ()
    """Files and folders of this machine that the recipe names."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """Relative compile times by source file, 1 being usual, for telling the time left."""

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"

    @property
    def file_name(self) -> str:
        return f"{self.stem}.conda"

    @property
    def spec(self) -> str:
        return f"{self.name} =={self.version} {self.build}"

    @property
    def is_metapackage(self) -> bool:
        return "build.sh" not in self.files

    def without_local_paths(self, folder: str) -> Self:
        """As it is kept in the package, whose provenance says what the source was."""
        meta = _LOCAL_SOURCE.sub(rb"\1../source", self.files["meta.yaml"])
        return replace(self, folder=folder, files={**self.files, "meta.yaml": meta})

    def write(self, parent: Path) -> Path:
        """Write the recipe's folder, in place of one that was rendered before."""
        folder = parent / self.folder
        if folder.exists() and not (folder / PROVENANCE).is_file() and any(folder.iterdir()):
            raise InputError(f"{folder} is not a rendered recipe.", "Choose another folder.")
        remove_tree(folder)
        for name in sorted(self.files, key=lambda name: name != PROVENANCE):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.files[name])
        return folder


def write_recipes(recipes: Sequence[Recipe], parent: Path) -> list[Path]:
    """Each recipe gets the pins too, where conda-build finds them unasked."""
    folders = [recipe.write(parent) for recipe in recipes]
    for folder in folders:
        (folder / CONFIG).write_bytes((DATA / CONFIG).read_bytes())
    return folders
