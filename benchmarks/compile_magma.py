"""Upstream's CMake build of MAGMA beside ours, from cold, and whether they give the same code.

    python benchmarks/compile_magma.py [--rocm 5.7] [--arch LIST] [--every 20 | --whole]
                                       [--rounds 3]

Both get the same sources, hipcc, code generation flags, targets, Ninja and cores, and both are
timed from configuring to linking. The sample is every Nth file with the files ranked by cost, so
it has the slow, the quick and the kernel-less in their true shares. The two take turns, and
each one's quickest round counts, because a virtual machine's speed drifts from minute to minute.
"""

import argparse
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from rocforge.builders.conda_build import install_tool
from rocforge.cli.output import print_table
from rocforge.cli.request import graph_for
from rocforge.elf.bundles import read_bundles
from rocforge.pipeline.render import recipes_of
from rocforge.progress import Progress
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import write_recipes
from rocforge.recipe.tool import TOOL_REQUIREMENTS
from rocforge.resources import DATA
from rocforge.settings import Settings
from rocforge.sources.obtain import with_sources
from rocforge.suppliers.registry import provide_rocm
from rocforge.system.conda import tool_environment

TOOLS = ["cmake 3.*", "ninja", "ccache", "libblas", "liblapack", *TOOL_REQUIREMENTS]
UPSTREAM = r"""
mkdir -p rocm-core/.info && echo "$ROCM_VERSION" >rocm-core/.info/version
targets=${GPU_TARGETS//,/;} && unset GPU_TARGETS
[[ $ROCM_PATH != /usr ]] || export -n ROCM_PATH
cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DMAGMA_ENABLE_HIP=ON -DUSE_FORTRAN=OFF \
  -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER="$ROCM_PATH/bin/hipcc" \
  -DCMAKE_CXX_FLAGS=--gpu-max-threads-per-block=256 -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON \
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


def kernels(library: Path) -> Counter:
    """Each function of each code object: its target, name and the hash of its machine code."""
    found = Counter()
    content = library.read_bytes()
    for bundle in read_bundles(library):
        for entry in filter(lambda entry: entry.target, bundle.entries):
            start = bundle.offset + entry.offset
            code_object = ELFFile(io.BytesIO(content[start : start + entry.size]))
            text = code_object.get_section_by_name(".text")
            code = text.data() if text else b""
            for symbol in code_object.get_section_by_name(".symtab").iter_symbols():
                if symbol["st_info"]["type"] == "STT_FUNC":
                    body = code[symbol["st_value"] - text["sh_addr"] :][: symbol["st_size"]]
                    found[str(entry.target), symbol.name, hashlib.sha256(body).digest()] += 1
    return found


def exported(library: Path) -> Counter:
    """Without the marker that newer clangs name after each HIP file's path and command line."""
    with library.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        names = [symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"]
    return Counter(name for name in names if not name.startswith("__hip_cuid_"))


def timed(command: list[str], log: Path) -> tuple[float, float]:
    """Seconds of the clock, and of the cores."""
    with log.open("w") as stream:
        started = time.monotonic()
        status = subprocess.run(command, stdout=stream, stderr=stream).returncode
    if status:
        sys.exit(log.read_text()[-3000:])
    minutes_and_seconds = re.findall(r"(\d+)m([\d.]+)s", log.read_text())[-2:]
    cpu = sum(60 * int(minutes) + float(seconds) for minutes, seconds in minutes_and_seconds)
    return time.monotonic() - started, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rocm", default="5.7")
    parser.add_argument("--arch", default="gfx90a")
    parser.add_argument("--every", type=int, default=20, help="compile every Nth file")
    parser.add_argument("--whole", action="store_const", const=1, dest="every")
    parser.add_argument("--rounds", type=int, default=3, help="build each side this many times")
    options = parser.parse_args()

    settings, progress = Settings.from_environment(), Progress()
    graph = with_sources(graph_for("magma", options.rocm, options.arch), settings, progress)
    rocm = provide_rocm(graph, settings, progress)
    tools = tool_environment(TOOLS, settings, progress)
    archive, name = graph.root.source.path, graph.root.package
    recipe = recipes_of(graph.root, RecipeContext())[0]

    settings.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        work = Path(temporary)
        (folder,) = write_recipes([recipe], work)
        shutil.unpack_archive(archive, work / "unpacked")
        (tree,) = (work / "unpacked").iterdir()
        sample = keep_sample(tree, options.every)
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
            "PKG_NAME": name,
            "CPU_COUNT": str(len(os.sched_getaffinity(0))),
        }
        rounds, libraries = {side: [] for side in SCRIPTS}, {}
        for side, script in list(SCRIPTS.items()) * options.rounds:
            shutil.rmtree(work / side, ignore_errors=True)
            source = shutil.copytree(tree, work / side, symlinks=True)
            command = rocm.sandbox.wrap(
                ["bash", "-ec", f"{script}\ntimes"],
                env=variables | {"SRC_DIR": str(source), "CCACHE_DIR": str(source / "ccache")},
                cwd=source,
                writable=[work],
                readable=[tools],
            )
            with progress.step(f"Building {len(sample)} files as {side} does"):
                rounds[side].append(timed(command, work / f"{side}.log"))
            libraries[side] = source / "build/lib/libmagma.so"

        times = {side: min(measured) for side, measured in rounds.items()}
        rows = [(side, f"{wall:.0f}", f"{cpu:.0f}") for side, (wall, cpu) in times.items()]
        ratios = (f"{theirs / ours:.2f}" for theirs, ours in zip(*times.values(), strict=True))
        print_table(("build", "seconds", "CPU seconds"), [*rows, ("ratio", *ratios)])
        differences = 0
        for what, read in (("GPU functions", kernels), ("exported symbols", exported)):
            theirs, ours = map(read, libraries.values())
            different = (theirs - ours) + (ours - theirs)
            print(f"{theirs.total()} {what}, {different.total()} different", *list(different)[:10])
            differences += different.total() + (not theirs)
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
