"""Running conda-build, or boa, on one recipe."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge.builders import ninja
from rocforge.builders.ninja import ObjectCosts, Shard
from rocforge.builders.object_cache import shared_ccache
from rocforge.catalog.costs import costs_of
from rocforge.errors import BuildError, MachineError, RocforgeError
from rocforge.files import link_or_copy
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe, write_recipes
from rocforge.recipe.tool import LAUNCHER, ROOT_PACKAGES, TOOL_REQUIREMENTS, tool_files
from rocforge.resolve.graph import Node
from rocforge.roots import spec
from rocforge.settings import Settings
from rocforge.suppliers.base import RocmInstall
from rocforge.system import cache
from rocforge.system.cache import Workspace, cache_folder
from rocforge.system.conda import tool_environment, write_credentials
from rocforge.system.process import FULL_DISK, OFFLINE, Log, first_error

PATIENCE = 300
"""The seconds for which a builder may neither compute nor download. conda's own timeouts never
end a download that drips."""

# `normalize_archive` compresses the package again, so here the quickest level will do.
_ARCHIVE_SETTINGS = {"pkg_format": "2", "zstd_compression_level": 1}
_IMPORTED_LATER = ("conda.cli.main", "conda_libmamba_solver.plugin", "conda_package_handling.api")
# conda-build runs `du` over the work folder every two seconds, for a figure that nobody reads.
# It also starts a tenth sooner if Python collects garbage less often.
_LEAN_START = (
    "import gc; gc.set_threshold(100_000); "
    "import conda_build.utils, runpy, sys; conda_build.utils.directory_size = lambda path: 0; "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)
# conda-build pads the host prefix to 255 characters, the most that Python can be installed in, so
# its name would depend on where the workspace lies. We pad the folder above it instead. Paths
# relative to the source are then alike on every machine, and so are ccache's keys. Absolute ones
# are equally long, and so is the room that a linker leaves for a run path in a library.
_PREFIX_NAME = "_h_env_placehold_placehold"
_CROOT_LENGTH = 255 - len(f"/{_PREFIX_NAME}")
_CGROUPS = Path("/sys/fs/cgroup")  # Build scripts read the job's memory limit there.
_NINJA_STATUS = re.compile(r"\[(?P<done>\d+)/(?P<total>\d+)\] ")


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

    @property
    def work(self) -> Path:
        """The folder of the one recipe that is being built."""
        return self.workspace.folder / "work"

    def log_of(self, recipe: Recipe, suffix: str = ".log") -> Path:
        return cache_folder("logs", self.settings) / f"{recipe.stem}{suffix}"


@dataclass(frozen=True)
class Builder:
    name: str
    requirement: str
    program: str
    module: str
    """The module that `program` runs."""
    archive_settings: Mapping[str, object] = field(default_factory=_ARCHIVE_SETTINGS.copy)

    @property
    def specs(self) -> tuple[str, ...]:
        """What its environment holds. The repackaging tool runs in that environment too."""
        return (self.requirement, *TOOL_REQUIREMENTS)

    def prepare(self, settings: Settings, progress: Progress) -> Path:
        """Return the builder's environment, with bytecode for the modules that a build imports.

        The installer writes none, and nor can a build, which sees the environment read-only.
        """
        tools = tool_environment(self.specs, settings, progress)

        def import_once(_: Path) -> None:
            modules = ", ".join((self.module, *_IMPORTED_LATER))
            Log.start(f"start-{self.name}", settings).run(
                [tools / "bin/python", "-I", "-c", f"import {modules}"],
                failure=f"{self.name} does not start",
                next_step="`rocforge cache --clear tools` has it installed again.",
            )

        cache.ensure(tools / "imported", import_once, progress)
        return tools

    def build(self, recipe: Recipe, site: BuildSite) -> Path:
        """Return the package, which lasts until the next call."""
        # Activating even an empty environment starts conda three more times.
        options = ["--no-test", *([] if recipe.has_environment else ["--no-activate"])]
        self._run(recipe, site, options, f"Building {recipe.name} failed")
        package = site.work / "out/linux-64" / recipe.file_name
        if not package.is_file():
            raise BuildError(
                f"{self.name} did not make {package.name}.", f"See {site.log_of(recipe)}"
            )
        return package

    def compile_shard(self, recipe: Recipe, site: BuildSite, shard: Shard) -> None:
        """Run the build script until `run_ninja` has put the shard's objects into ccache."""
        self._run(recipe, site, ["--no-test"], f"Compiling {recipe.name} failed", shard)

    def try_patches(self, recipe: Recipe, site: BuildSite) -> None:
        """Raise BuildError if one of the recipe's patches does not apply to its source."""
        self._run(recipe, site, ["--source"], f"A patch does not apply to {recipe.name}")

    def _run(
        self,
        recipe: Recipe,
        site: BuildSite,
        options: Sequence[str],
        failure: str,
        shard: Shard | None = None,
    ) -> None:
        tools = self.prepare(site.settings, site.progress)
        costs = object_costs(recipe.node) if recipe.node else {}
        folder = self._lay_out(recipe, site, tools)
        _install_run_ninja(site.work, tools, costs, shard)
        log = site.log_of(recipe, f".shard{shard.number}of{shard.of}.log" if shard else ".log")
        log.unlink(missing_ok=True)
        try:
            with shared_ccache(site.work, site.settings, site.progress) as variables:
                command = self._command(recipe, site, tools, [str(folder), *options], variables)
                exit_code, lines = Log(log).capture(command, Meter(costs, site.progress).read)
                if exit_code and ninja.SHARD_IS_DONE not in lines:
                    raise explain(lines, failure, log)
        finally:
            _forget_local_packages(site)
        if (times := site.work / "ninja.log").exists():
            with log.open("a") as file:  # benchmarks/shards.py makes a table of costs from it
                file.write(times.read_text())

    def _lay_out(self, recipe: Recipe, site: BuildSite, tools: Path) -> Path:
        """Fill the work folder afresh, and return the recipe's place in it."""
        work = site.work
        cache.remove_tree(work)
        (folder,) = write_recipes([recipe], work / "recipe")
        if root := site.rocm.root:
            link_or_copy(root.path.with_name(spec.FILE), work / "tool" / ROOT_PACKAGES)
        for name in ("bin", "home", "tmp"):
            (work / name).mkdir()
        # These few programs are all that a build takes from the builder's own environment.
        programs = (tools / "bin" / name for name in ("patch", "patchelf", "rg"))
        for program in (*filter(Path.exists, programs), install_tool(work / "tool", tools)):
            (work / "bin" / program.name).symlink_to(program)
        condarc = {
            "channel_priority": "strict",
            "channels": [],
            "conda_build": self.archive_settings,
            "pkgs_dirs": [str(site.workspace.downloads)],
            "local_repodata_ttl": 3600,
            "register_envs": False,
        }
        (work / "home/.condarc").write_text(json.dumps(condarc))
        write_credentials(site.settings.conda_forge, work / "home")
        return folder

    def _command(
        self,
        recipe: Recipe,
        site: BuildSite,
        tools: Path,
        arguments: Sequence[str],
        variables: Mapping[str, str],
    ) -> list[str]:
        work, conda_forge = site.work, site.settings.conda_forge.public
        croot = f"{work}/croot".ljust(_CROOT_LENGTH, "_")
        command = [
            *(tools / "bin/python", "-P", "-c", _LEAN_START, tools / "bin" / self.program),
            *arguments,
            *("--override-channels", "--channel", site.channel.as_uri(), "--channel", conda_forge),
            *("--croot", croot, "--no-build-id"),
            *("--prefix-length", len(f"{croot}/{_PREFIX_NAME}")),
            *("--output-folder", work / "out", "--no-anaconda-upload"),
        ]
        mirror = Path(conda_forge.removeprefix("file://"))
        ccache = cache_folder("ccache", site.settings)
        own = [tool_environment(recipe.tools, site.settings, site.progress)] if recipe.tools else []
        path = [*(prefix / "bin" for prefix in own), site.rocm.environment["PATH"], work / "bin"]
        environment = {
            **site.rocm.environment,
            **variables,
            "PATH": ":".join(map(str, path)),
            "HOME": str(work / "home"),
            "TMPDIR": str(work / "tmp"),
            "LC_ALL": "C.UTF-8",
            "KEPT_BUILDS": str(site.workspace.folder / "kept"),
            "CPU_COUNT": str(site.jobs),
            "CCACHE_DIR": str(ccache),
            "CCACHE_MAXSIZE": f"{max(site.settings.cache_limit // 4 // 10**6, 1)}MB",
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",
            "SOURCE_DATE_EPOCH": "946684800",
        }
        return site.rocm.sandbox.wrap(
            [str(word) for word in command],
            env=environment,
            cwd=work,
            writable=[site.workspace.folder, site.workspace.downloads, ccache],
            readable=[
                *(tools, *own, *recipe.reads),
                *([mirror] if mirror.is_absolute() else []),
                *([_CGROUPS] if _CGROUPS.exists() else []),
            ],
            patience=PATIENCE,
        )


CONDA_BUILD = Builder(
    "conda-build", "conda-build>=24.5", "conda-build", "conda_build.cli.main_build"
)
# boa needs an older conda-build, so it has an environment of its own.
BOA = Builder("boa", "boa>=0.17", "conda-mambabuild", "boa.cli.mambabuild")
BUILDERS = {builder.name: builder for builder in (CONDA_BUILD, BOA)}


class Meter:
    """Turns ninja's status lines into progress. Files differ in cost a thousandfold."""

    def __init__(self, costs: ObjectCosts, progress: Progress) -> None:
        self._costs = costs
        self._progress = progress
        self._seconds = self._seconds_done = 0.0

    def read(self, line: str) -> None:
        if started := ninja.STARTED.match(line):
            self._seconds, self._seconds_done = float(started["seconds"]), 0.0
        elif status := _NINJA_STATUS.match(line):
            if ninja.OBJECT.search(line):
                self._seconds_done += ninja.seconds_for(line, self._costs)
            share = self._seconds_done / self._seconds if self._seconds else None
            self._progress.advance(int(status["done"]), int(status["total"]), "files", share)


def object_costs(node: Node) -> ObjectCosts:
    """Empty for what `run_ninja` does not compile, and what therefore has no shards."""
    return costs_of(node.name).in_profile(node.profile).objects if node.source else {}


def explain(lines: Sequence[str], failure: str, log: Path) -> RocforgeError:
    error = first_error(lines)
    cause, where = f"{failure}:\n  {error}", f"The full log is {log}"
    if FULL_DISK.search(error):
        return MachineError(cause, f"Free some space and run it again; no object is lost.\n{where}")
    if OFFLINE.search(error):
        return MachineError(cause, f"Check the network, or set ROCFORGE_CONDA_FORGE.\n{where}")
    return BuildError(cause, where)


def install_tool(prefix: Path, tools: Path) -> Path:
    """Lay the repackaging tool out over the environment `tools`, and return its launcher.

    This saves each package the solve and the install of a build environment.
    """
    for name, content in tool_files().items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_bytes(content)
    for program in ("python", "patchelf"):
        (prefix / "bin" / program).symlink_to(tools / "bin" / program)
    (prefix / LAUNCHER).chmod(0o755)
    return prefix / LAUNCHER


def _install_run_ninja(work: Path, tools: Path, costs: ObjectCosts, shard: Shard | None) -> None:
    """Provide the program that `run_ninja` in rocm.sh looks for."""
    script, order, program = work / "ninja.py", work / "order.json", work / "bin/rocforge-ninja"
    script.write_bytes(Path(ninja.__file__).read_bytes())
    order.write_text(json.dumps({"costs": costs, "shard": shard, "times": str(work / "ninja.log")}))
    command = shlex.join(map(str, [tools / "bin/python", "-I", script, order]))
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)


def _forget_local_packages(site: BuildSite) -> None:
    """Their unpacked copies are large, and conda would trust them by name alone."""
    for package in site.channel.glob("*/*.conda"):
        cache.remove_tree(site.workspace.downloads / package.stem)
        (site.workspace.downloads / package.name).unlink(missing_ok=True)
