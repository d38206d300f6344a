"""Running conda-build, or boa, on one recipe."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge.builders.build_log import Meter, run_logged
from rocforge.errors import BuildError
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe, write_recipes
from rocforge.recipe.vendored import REPACK_REQUIREMENTS
from rocforge.settings import Settings
from rocforge.suppliers.provide import RocmInstall
from rocforge.system.cache import remove_tree
from rocforge.system.conda import tool_environment
from rocforge.system.workspace import Workspace

# Each has an environment of its own: boa needs an older conda-build.
BUILDERS = {
    "conda-build": (("conda-build>=24.5", *REPACK_REQUIREMENTS), "conda-build"),
    "boa": (("boa>=0.17", *REPACK_REQUIREMENTS), "conda-mambabuild"),
}


@dataclass(frozen=True)
class Builder:
    name: str
    supply: RocmInstall
    place: Workspace
    jobs: int
    settings: Settings
    progress: Progress

    def build(self, recipe: Recipe, channel: Path) -> Path:
        """Build with what `channel` holds. The package lasts until the next call."""
        self._run(recipe, channel, ["--no-test"], f"Building {recipe.name} failed")
        package = self._work / "out/linux-64" / recipe.file_name
        if not package.is_file():
            raise BuildError(f"{self.name} did not make {package.name}.", f"See {self.log(recipe)}")
        return package

    def try_patches(self, recipe: Recipe, channel: Path) -> None:
        self._run(recipe, channel, ["--source"], f"A patch does not apply to {recipe.name}")

    def log(self, recipe: Recipe) -> Path:
        return self.settings.cache / "logs" / f"{recipe.stem}.log"

    @property
    def _work(self) -> Path:
        return self.place.folder / "work"

    def _run(self, recipe: Recipe, channel: Path, options: Sequence[str], failure: str) -> None:
        specs, program = BUILDERS[self.name]
        tools = tool_environment(specs, self.settings, self.progress)
        remove_tree(self._work)
        (folder,) = write_recipes([recipe], self._work / "recipe")
        conda_forge = self.settings.conda_forge
        command = [
            *(tools / "bin/python", tools / "bin" / program, folder, *options),
            *("--override-channels", "--channel", channel.as_uri(), "--channel", conda_forge),
            *("--croot", self._work / "croot", "--no-build-id"),
            *("--output-folder", self._work / "out", "--no-anaconda-upload"),
        ]
        mirror = Path(self.settings.conda_forge.removeprefix("file://"))
        wrapped = self.supply.sandbox.wrap(
            [str(word) for word in command],
            env=self._environment(tools),
            cwd=self._work,
            writable=[self.place.folder, self.place.downloads, self._ccache],
            readable=[tools, *recipe.reads, *([mirror] if mirror.is_absolute() else [])],
        )
        self.log(recipe).unlink(missing_ok=True)
        try:
            run_logged(wrapped, self.log(recipe), Meter(recipe.costs, self.progress), failure)
        finally:
            self._forget_local_packages(channel)

    @property
    def _ccache(self) -> Path:
        folder = self.settings.cache / "ccache"
        folder.mkdir(exist_ok=True)
        return folder

    def _condarc(self) -> dict[str, object]:
        # Sealing compresses the package again, so here the quickest level will do.
        return {
            "channel_priority": "strict",
            "channels": [],
            "conda_build": {"pkg_format": "2", "zstd_compression_level": 1},
            "pkgs_dirs": [str(self.place.downloads)],
            "local_repodata_ttl": 3600,
            "register_envs": False,
        }

    def _environment(self, tools: Path) -> dict[str, str]:
        home, temporary = self._work / "home", self._work / "tmp"
        home.mkdir()
        temporary.mkdir()
        (home / ".condarc").write_text(json.dumps(self._condarc()))
        (self._work / "bin").mkdir()
        for helper in filter(Path.exists, (tools / "bin" / n for n in ("patch", "patchelf", "rg"))):
            (self._work / "bin" / helper.name).symlink_to(helper)
        return {
            **self.supply.environment,
            "PATH": f"{self.supply.environment['PATH']}:{self._work / 'bin'}",
            "HOME": str(home),
            "TMPDIR": str(temporary),
            "LC_ALL": "C.UTF-8",
            "CPU_COUNT": str(self.jobs),
            "CCACHE_DIR": str(self._ccache),
            "CCACHE_MAXSIZE": f"{max(self.settings.cache_limit // 4 // 10**6, 1)}MB",
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",
            "SOURCE_DATE_EPOCH": "946684800",
        }

    def _forget_local_packages(self, channel: Path) -> None:
        """Their unpacked copies are large, and conda would trust them by name alone."""
        for package in channel.glob("*/*.conda"):
            remove_tree(self.place.downloads / package.stem)
            (self.place.downloads / package.name).unlink(missing_ok=True)
