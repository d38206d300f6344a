"""Saying what keeps a package above the glibc floor: an error with --glibc, and else a warning."""

from collections.abc import Sequence
from pathlib import Path

from rocforge.channel.records import read_record
from rocforge.elf.glibc import parse_glibc
from rocforge.elf.lower_glibc import lowering_of, obstacles_in
from rocforge.elf.minimum_versions import required_glibc
from rocforge.elf.repack.lower import host_binaries
from rocforge.errors import BuildError
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Graph
from rocforge.resolve.request import GlibcFloor
from rocforge.settings import Settings
from rocforge.system.archives import unpack
from rocforge.system.workspace import workspace

_MOST_FILES_SHOWN = 12


def check_supplied(graph: Graph, progress: Progress) -> None:
    """Check the supplier's libraries, which is possible before anything is built."""
    if obstacles := [line for node in graph for line in node.info.glibc_obstacles]:
        _report(
            f"The ROCm from {graph.platform.supplier}", obstacles, graph.platform.glibc, progress
        )


def check_built(recipe: Recipe, package: Path, settings: Settings, progress: Progress) -> None:
    """Check what a build compiled, whose imports are known only now."""
    node = recipe.node
    if not node or not node.platform.glibc.version or node.info.glibc_obstacles:
        return
    floor = parse_glibc(node.platform.glibc.version)
    if required_glibc(read_record(package)["depends"]) <= floor:
        return
    with workspace(settings) as place:
        unpack(package, place.folder)
        binaries = host_binaries(place.folder.rglob("*"))
        obstacles = obstacles_in({path.name: lowering_of(path, floor) for path in binaries})
    _report(recipe.name, obstacles, node.platform.glibc, progress)


def _report(subject: str, obstacles: Sequence[str], floor: GlibcFloor, progress: Progress) -> None:
    lines = [f"{subject} cannot be lowered to glibc {floor}:", *obstacles[:_MOST_FILES_SHOWN]]
    if more := obstacles[_MOST_FILES_SHOWN:]:
        lines.append(f"... and {len(more)} more files.")
    cause = "\n  ".join(lines)
    if floor.is_required:
        raise BuildError(
            cause,
            "Leave out --glibc to get the lowest floor from 2.28 on that can be reached. "
            "docs/glibc.md says how to add a symbol.",
        )
    progress.note(f"warning: {cause}\n  The packages will require the glibc that they need.")
