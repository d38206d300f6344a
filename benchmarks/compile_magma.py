"""Upstream's CMake build of MAGMA beside ours, from cold, and whether they give the same code.

    python benchmarks/compile_magma.py [--rocm 5.7] [--arch LIST] [--every 20 | --whole]
                                       [--rounds 3] [--add GPU]

Both get the same sources, hipcc, code generation flags, targets, Ninja and cores, and both are
timed from configuring to linking. The sample is every Nth file with the files ranked by cost, so
it has the slow, the quick and the kernel-less in their true shares. The two take turns, and
each one's quickest round counts, because a virtual machine's speed drifts from minute to minute.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from compiling import bounds, count_differences, kernels, seconds_by_output, timed
from elftools.elf.elffile import ELFFile

from rocforge.builders.conda_build import install_tool
from rocforge.catalog.targets import GpuTarget
from rocforge.cli.request import graph_for
from rocforge.output import print_table
from rocforge.pipeline.render import recipes_of
from rocforge.products.magma import pass_for
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import write_recipes
from rocforge.recipe.tool import TOOL_REQUIREMENTS
from rocforge.resolve.graph import Graph
from rocforge.settings import DATA, Settings
from rocforge.sources.obtain import with_sources
from rocforge.suppliers import provide_rocm
from rocforge.suppliers.base import RocmInstall
from rocforge.system.conda import tool_environment

TOOLS = ["cmake 3.*", "ninja", "ccache", "libblas", "liblapack", *TOOL_REQUIREMENTS]
UPSTREAM = r"""
mkdir -p rocm-core/.info && echo "$ROCM_VERSION" >rocm-core/.info/version
targets=${GPU_TARGETS//,/;} && unset GPU_TARGETS
[[ $ROCM_PATH != /usr ]] || export -n ROCM_PATH
cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DMAGMA_ENABLE_HIP=ON -DUSE_FORTRAN=OFF \
  -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER="$ROCM_PATH/bin/hipcc" \
  -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON \
  -DGPU_TARGETS="$targets" -DAMDGPU_TARGETS="$targets" -DROCM_CORE:PATH="$PWD/rocm-core" \
  -DLAPACK_LIBRARIES="-L$PREFIX/lib;-llapack;-lblas"
cmake --build build --target magma --parallel "$CPU_COUNT"
"""
SCRIPTS = {"upstream": UPSTREAM, "rocforge": 'bash "$RECIPE_DIR/build.sh"'}
_SOURCE_LIST = re.compile(r"(set\( libmagma_all\s)(.*?)(\))", re.DOTALL)


def keep_sample(tree: Path, every: int) -> list[str]:
    slowest = [line.split()[0] for line in (DATA / "magma/slowest.txt").read_text().splitlines()]
    listing = (tree / "CMake.src.hip").read_text()
    files = [name for name in _SOURCE_LIST.search(listing)[2].split() if name.endswith(".cpp")]
    ranked = sorted(
        files,
        key=lambda name: (
            slowest.index(name) if name in slowest else len(slowest),
            not name.endswith(".hip.cpp"),
            name,
        ),
    )
    chosen = set(ranked[every // 2 :: every])
    sample = [name for name in files if name in chosen]  # in upstream's order
    (tree / "CMake.src.hip").write_text(_SOURCE_LIST.sub(rf"\1{' '.join(sample)} \3", listing))
    with (tree / "CMakeLists.txt").open("a") as project:
        project.write("\ntarget_link_libraries(magma -Wl,-z,undefs)\n")  # a sample has gaps
    return sample


def exported(library: Path) -> Counter:
    """Without the marker that newer clangs name after each HIP file's path and command line."""
    with library.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        names = [symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"]
    return Counter(name for name in names if not name.startswith("__hip_cuid_"))


def seconds_by_pass(build: Path) -> Counter:
    """Add our compiles up by their CMake target, of which each GPU has its own."""
    passes = Counter()
    for output, seconds in seconds_by_output(build).items():
        if name := re.match(r"CMakeFiles/(\w+)\.dir/", output):
            passes[name[1]] += seconds
    return passes


@dataclass(frozen=True)
class Bench:
    """A sample of MAGMA, and the place where it is built."""

    work: Path
    tree: Path
    rocm: RocmInstall
    tools: Path
    variables: dict[str, str]

    def build(self, side: str, targets: str, *, cold: bool = True) -> tuple[float, float]:
        ccache = self.work / "ccache"
        for folder in (self.work / side, *[ccache] * cold):
            shutil.rmtree(folder, ignore_errors=True)
        source = shutil.copytree(self.tree, self.work / side, symlinks=True)
        own = {"SRC_DIR": str(source), "CCACHE_DIR": str(ccache), "GPU_TARGETS": targets}
        command = self.rocm.sandbox.wrap(
            ["bash", "-ec", f"{SCRIPTS[side]}\ntimes"],
            env=self.variables | own,
            cwd=source,
            writable=[self.work],
            readable=[self.tools],
        )
        with Progress().step(f"Building for {targets} as {side} does"):
            return timed(command, self.work / f"{side}.log")

    def built(self, side: str) -> Path:
        return self.work / side / "build"


def prepare(work: Path, graph: Graph, every: int, settings: Settings) -> Bench:
    rocm = provide_rocm(graph, settings, Progress())
    tools = tool_environment(TOOLS, settings, Progress())
    recipe = next(each for each in recipes_of(graph.root, RecipeContext()) if each.node)
    (folder,) = write_recipes([recipe], work)
    shutil.unpack_archive(graph.root.source.path, work / "unpacked")
    (tree,) = (work / "unpacked").iterdir()
    for patch in graph.root.source.patches:
        subprocess.run(["git", "apply", patch], cwd=tree, check=True)
    print(f"The sample has {len(keep_sample(tree, every))} files.")
    (work / "prefix/lib").mkdir(parents=True)
    for library in ("libblas.so", "liblapack.so"):
        (work / "prefix/lib" / library).symlink_to(tools / "lib" / library)
    launcher = install_tool(work / "tool", tools)
    variables = {
        **rocm.environment,
        **dict(re.findall(r"^ +- (\w+)=(.*)", recipe.files["meta.yaml"].decode(), re.M)),
        "PATH": f"{tools}/bin:{launcher.parent}:{rocm.environment['PATH']}",
        "RECIPE_DIR": str(folder),
        "PREFIX": str(work / "prefix"),
        "PKG_NAME": graph.root.package,
        "CPU_COUNT": str(len(os.sched_getaffinity(0))),
    }
    return Bench(work, tree, rocm, tools, variables)


def compare(bench: Bench, targets: str, rounds: int) -> int:
    """Time both sides, and return how many differences there are between their libraries."""
    measured = {side: [] for side in SCRIPTS}
    for side in list(SCRIPTS) * rounds:
        measured[side].append(bench.build(side, targets))
    times = {side: min(each) for side, each in measured.items()}
    rows = [(side, f"{wall:.0f}", f"{cpu:.0f}") for side, (wall, cpu) in times.items()]
    ratios = (f"{theirs / ours:.2f}" for theirs, ours in zip(*times.values(), strict=True))
    print_table(("build", "seconds", "CPU seconds"), [*rows, ("ratio", *ratios)])
    passes = seconds_by_pass(bench.built("rocforge"))
    print_table(("our pass", "seconds"), [(name, f"{each:.0f}") for name, each in passes.items()])
    libraries = [bench.built(side) / "lib/libmagma.so" for side in SCRIPTS]
    readers = {"GPU functions": kernels, "launch bounds": bounds, "exported symbols": exported}
    return sum(count_differences(what, *map(read, libraries)) for what, read in readers.items())


def add_gpu(bench: Bench, targets: str, gpu: str) -> None:
    """Build for one more GPU, with the objects of the last build in ccache."""
    _, cpu = bench.build("rocforge", f"{targets},{gpu}", cold=False)
    ended, build = time.time(), bench.built("rocforge")
    generating = seconds_by_pass(build)[pass_for(GpuTarget.parse(gpu))]
    finishing = ended - max(path.stat().st_mtime for path in build.glob("CMakeFiles/**/*.o"))
    print(
        f"Adding {gpu} took {cpu:.0f} CPU seconds, of which {finishing:.0f} went into linking and "
        f"packaging. The rest is {(cpu - finishing) / generating:.2f} times the {generating:.0f} "
        "that generating its code took."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rocm", default="5.7")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--add", metavar="GPU", help="then time adding this GPU to our build")
    parser.add_argument("--every", type=int, default=20, help="compile every Nth file")
    parser.add_argument("--whole", action="store_const", const=1, dest="every")
    parser.add_argument("--rounds", type=int, default=3, help="build each side this many times")
    options = parser.parse_args()

    settings = Settings.from_environment()
    graph = graph_for("magma", options.rocm, options.arch, supplier="debian")
    graph = with_sources(graph, settings, Progress())
    targets = ",".join(map(str, graph.stack.targets))
    settings.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        bench = prepare(Path(temporary), graph, options.every, settings)
        differences = compare(bench, targets, options.rounds)
        if options.add:
            add_gpu(bench, targets, options.add)
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
