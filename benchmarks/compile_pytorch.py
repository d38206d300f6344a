"""Upstream's build of PyTorch beside our release profile, and whether they give the same GPU code.

    python benchmarks/compile_pytorch.py [--rocm 7.2] [--arch gfx90a] [--files 40] [--channel DIR]

Both are configured from the same patched source, with the same compiler, features and flags.
Upstream's has no launcher and no tune.cmake. The channel must hold a MAGMA for that ROCm, of any
GPU and profile. Files are sampled in proportion to their cost in recipes/costs.toml, so that the
heaviest are there, and each one counts for as many files as it stands for. Each side's own
commands are run from cold, one for each core. Our precompiled headers are charged once.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compiling import count_differences, kernels, timed

from rocforge.builders.ninja import seconds_for
from rocforge.catalog.costs import costs_of
from rocforge.cli.request import graph_for
from rocforge.output import print_table
from rocforge.pipeline.render import recipes_of
from rocforge.products.pytorch.recipes import TorchOptions
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import write_recipes
from rocforge.resolve.graph import Graph
from rocforge.settings import Settings
from rocforge.sources.obtain import with_sources
from rocforge.suppliers import provide_rocm
from rocforge.suppliers.base import RocmInstall
from rocforge.system.conda import create_environment, tool_environment

TOOLS = ["cmake 3.*", "ninja", "ccache", "patch"]
SETUP = {
    "upstream": """
        unset CMAKE_PROJECT_Torch_INCLUDE CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER
        # Its CMake would find ccache by itself, and through that our precompiled headers.
        export USE_CCACHE=0 CPLUS_INCLUDE_PATH=$PREFIX/include
    """,
    "rocforge": "",
}
CONFIGURE = """
for file in "$RECIPE_DIR"/patches/*; do patch -p1 <"$file"; done
source "$RECIPE_DIR/prepare.sh"
ninja -C build ATEN_CPU_FILES_GEN_TARGET ATEN_CUDA_FILES_GEN_TARGET generate-torch-sources
ninja -C build -t compdb >commands.json
export -p >variables.sh
"""
# The first pattern that is found in an object's path names its part of the build.
PARTS = {
    "GPU kernels": r"torch_hip_(stubs|gfx\w+)\.dir|torch_hip_generated_",
    "HIP host code": r"torch_hip\.dir",
    "Python bindings": r"(torch_python|functorch)\.dir",
    "CPU kernels": r"torch_cpu\.dir.*\.(DEFAULT|AVX2|AVX512)\.cpp",
    "ATen": r"torch_cpu\.dir.*/aten/",
    "the rest of libtorch_cpu": r"torch_cpu\.dir",
    "c10, Gloo and others": r"\.dir/",
}
# With LLVM's OpenMP pass each of these takes over ten minutes, so upstream is spared it too.
GENERATED = re.compile(r"/(ATen/Register\w*|csrc/\w+/generated/\w+)\.cpp$")
# The one instruction of an empty kernel, before gfx11 and from it on.
EMPTY = {hashlib.sha256(bytes.fromhex(code)).digest() for code in ("000081bf", "0000b0bf")}

File = tuple[str, str]
"""Its part of the build, and a name that it has on both sides."""


@dataclass(frozen=True)
class Job:
    output: Path
    command: str


@dataclass(frozen=True)
class Side:
    """One configured tree."""

    name: str
    tree: Path
    rocm: RocmInstall
    tools: Path
    variables: dict[str, str]

    def command(self, script: str) -> list[str]:
        return self.rocm.sandbox.wrap(
            ["bash", "-ec", f"{script}\ntimes"],
            env=self.variables | {"SRC_DIR": str(self.tree)},
            cwd=self.tree,
            writable=[self.tree.parent],
            readable=[self.tools],
        )

    def configure(self) -> None:
        first = 'source "$RECIPE_DIR/rocm.sh"; source "$RECIPE_DIR/configure.sh"'
        timed(self.command(f"{first}\n{SETUP[self.name]}{CONFIGURE}"), self.tree / "configure.log")

    def jobs(self) -> dict[File, list[Job]]:
        """Each file's compiles. We compile a file with kernels for the host and for each GPU."""
        found = defaultdict(list)
        for entry in json.loads((self.tree / "commands.json").read_text()):
            output = os.path.relpath(self.tree / "build" / entry["output"], self.tree / "build")
            if not re.search(r"CMakeFiles/.*\.(cpp|cc|cu|hip)\.o$", output):
                continue
            part = next(name for name, pattern in PARTS.items() if re.search(pattern, output))
            name, command = output, entry["command"]
            if part == "GPU kernels":
                name = "/".join(Path(output).parts[-3:]).replace("torch_hip_generated_", "")
            elif self.name == "upstream" and GENERATED.search(command):
                command += " -mllvm --openmp-opt-disable"
            found[part, name].append(Job(self.tree / "build" / output, command))
        return dict(found)

    def run(self, job: Job) -> float:
        """Return the job's CPU seconds."""
        job.output.parent.mkdir(parents=True, exist_ok=True)
        script = f"source variables.sh; cd build; {job.command}"
        return timed(self.command(script), job.output.with_suffix(".log"))[1]

    def precompile_for(self, job: Job) -> float:
        """Run the job's command on an empty file, which leaves its precompiled header behind."""
        source = re.search(r" -c (\S+)$", job.command)[1]
        empty = self.tree / f"empty-{Path(source).name}"
        empty.touch()
        return self.run(Job(job.output, job.command.removesuffix(source) + str(empty)))


def sides(work: Path, graph: Graph, channel: Path, settings: Settings) -> Iterator[Side]:
    node, progress = graph.root, Progress()
    rocm = provide_rocm(graph, settings, progress)
    tools = tool_environment(TOOLS, settings, progress)
    recipe = recipes_of(node, RecipeContext())[0]
    (folder,) = write_recipes([recipe], work)
    host = [*TorchOptions.of(node).host(node.default_python), graph["magma"].spec]
    create_environment(work / "prefix", host, [channel, "conda-forge"], settings)
    variables = {
        **rocm.environment,
        **dict(re.findall(r"^ +- (\w+)=(.*)", recipe.files["meta.yaml"].decode(), re.M)),
        "PATH": f"{tools}/bin:{rocm.environment['PATH']}",
        "RECIPE_DIR": str(folder),
        "PREFIX": str(work / "prefix"),
        "PYTHON": str(work / "prefix/bin/python"),
        "PKG_VERSION": node.version,
        "CCACHE_DIR": str(work / "ccache"),
    }
    for name in SETUP:
        tree = shutil.copytree(node.source.path, work / name, symlinks=True)
        side = Side(name, tree, rocm, tools, variables)
        with progress.step(f"Configuring as {name} does"):
            side.configure()
        yield side


def sample_of(costs: Mapping[File, float], size: int) -> dict[File, float]:
    """Line the files up by cost, and take one at each of `size` equal steps of the total.

    Return each with the number of files that it stands for.
    """
    step = sum(costs.values()) / size
    sample, position = {}, step / 2
    for file in sorted(costs, key=lambda file: (file[0], costs[file], file[1])):
        position += costs[file]
        if position >= step:
            position %= step
            sample[file] = max(step / costs[file], 1)
    return sample


def kernels_that_run(jobs: list[Job]) -> Counter:
    """rocprim.patch renames rocPRIM's kernels, and leaves out their empty copies."""
    found = Counter()
    for job in jobs:
        if "--cuda-host-only" in job.command:
            continue
        for (target, name, code), count in kernels(job.output).items():
            if "trampoline_kernel" not in name:
                found[target, name, code] += count
            elif code not in EMPTY:
                found[target, "one of rocPRIM's", code] += count
    return found


def compare(upstream: Side, ours: Side, size: int) -> int:
    """Time both sides, and return how many differences there are between their GPU code."""
    theirs, mine = upstream.jobs(), ours.jobs()
    if any("ccache" in job.command.partition(" -")[0] for (job,) in theirs.values()):
        sys.exit("Upstream's commands go through ccache, so they are not upstream's own.")
    table = costs_of("pytorch").release.objects
    costs = {file: sum(seconds_for(str(job.output), table) for job in mine[file]) for file in mine}
    sample = sample_of(costs, size)

    # The sides take turns file by file, because a virtual machine's speed drifts.
    turns = [
        (file, side, job)
        for file in sample
        for side, jobs in ((upstream, theirs), (ours, mine))
        for job in jobs[file]
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        headers = sum(pool.map(ours.precompile_for, (job for file in sample for job in mine[file])))
        seconds = list(pool.map(lambda turn: turn[1].run(turn[2]), turns))

    minutes = {upstream.name: Counter(), ours.name: Counter(precompiling=headers / 60)}
    for (file, side, _), each in zip(turns, seconds, strict=True):
        minutes[side.name][file[0]] += each * sample[file] / 60
        print(f"{each:6.1f} {side.name:9} {file[1]}", file=sys.stderr)
    before, after = minutes.values()
    rows = [(part, f"{before[part]:.0f}", f"{after[part]:.0f}") for part in after]
    rows.append(("all", f"{before.total():.0f}", f"{after.total():.0f}"))
    print_table(("CPU minutes of a whole build", "upstream", "rocforge"), rows)
    print(f"By {len(sample)} files, ours is {before.total() / after.total():.2f} times as fast.")

    with_kernels = [file for file in sample if file[0] == "GPU kernels"]
    code = (
        kernels_that_run([job for file in with_kernels for job in jobs[file]])
        for jobs in (theirs, mine)
    )
    return count_differences("GPU functions", *code)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rocm", default="7.2")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--files", type=int, default=40, help="the size of the sample")
    parser.add_argument("--channel", type=Path, default=Path("output"))
    options = parser.parse_args()

    settings = Settings.from_environment()
    graph = graph_for("pytorch", options.rocm, options.arch, supplier="debian")
    graph = with_sources(graph, settings, Progress())
    settings.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        upstream, ours = sides(Path(temporary), graph, options.channel, settings)
        return int(compare(upstream, ours, options.files) > 0)


if __name__ == "__main__":
    sys.exit(main())
