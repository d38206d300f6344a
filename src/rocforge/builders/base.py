"""What the pipeline asks of a program that builds conda packages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe
from rocforge.settings import Settings
from rocforge.suppliers.base import RocmInstall
from rocforge.system.workspace import Workspace


@dataclass(frozen=True)
class BuildSite:
    """Where packages are built, and with what."""

    rocm: RocmInstall
    workspace: Workspace
    channel: Path
    """Holds the packages that have been built so far."""
    jobs: int
    settings: Settings
    progress: Progress


class Builder(Protocol):
    @property
    def name(self) -> str: ...

    def prepare(self, settings: Settings, progress: Progress) -> object:
        """Install the builder, unless the cache has it. The other methods do so too."""

    def build(self, recipe: Recipe, site: BuildSite) -> Path:
        """Return the package, which lasts until the next call."""

    def try_patches(self, recipe: Recipe, site: BuildSite) -> None:
        """Raise BuildError if one of the recipe's patches does not apply to its source."""
