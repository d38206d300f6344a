"""Finding out in a minute what would otherwise stop PyTorch's build after hours."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

from rocforge.catalog.model import Profile
from rocforge.elf.linkage import read_elf
from rocforge.elf.minimum_versions import minimum_versions
from rocforge.errors import MachineError
from rocforge.products.pytorch.options import TorchOptions
from rocforge.resolve.graph import Node
from rocforge.settings import Settings
from rocforge.suppliers.base import RocmInstall
from rocforge.system.conda import can_solve

_TOOLS = ("ccache", "cmake 3.*", "ninja")
# Gigabytes of disk: once, and for each target.
_DISK = {Profile.RELEASE: (12, 4), Profile.QUICK: (8, 6)}


def preflight(node: Node, rocm: RocmInstall, settings: Settings) -> None:
    """Raise MachineError naming all that is lacking. Libraries and GPUs were checked earlier."""
    torch = TorchOptions.of(node)
    problems = [
        *_missing_headers(torch, rocm),
        *_missing_packages(node, torch, rocm, settings),
        *_missing_room(node, torch, settings),
    ]
    if problems:
        raise MachineError(
            "\n".join(["PyTorch cannot be built here:", *map("  {}".format, problems)])
        )


def _missing_headers(torch: TorchOptions, rocm: RocmInstall) -> Iterator[str]:
    for name in torch.options["torch_headers"]:
        if not any(rocm.tree.glob(torch.options["include_dirs"], name)):
            yield f"{rocm.rocm_path} has no {name} headers. Install ROCm's package of them."


def _missing_packages(
    node: Node, torch: TorchOptions, rocm: RocmInstall, settings: Settings
) -> Iterator[str]:
    runtime = _cxx_runtime(torch, rocm)
    for python in node.pythons:
        interpreter, *specs = torch.host(python)
        specs += [*_TOOLS, *runtime]
        if can_solve([interpreter, *specs], settings):
            continue
        if not can_solve([interpreter], settings):
            yield f"conda-forge has no Python {python}. Choose another with PYTHON_VERSION."
            continue
        lacking = [spec for spec in specs if not can_solve([interpreter, spec], settings)]
        if too_new := [spec for spec in lacking if spec in runtime]:
            yield f"ROCm's compiler needs {too_new[0]}, which conda-forge lacks. Use an older GCC."
        if others := [spec for spec in lacking if spec not in runtime]:
            yield f"conda-forge lacks these for Python {python}: {'; '.join(others)}."
        if not lacking:
            yield f"These cannot be installed together for Python {python}: {'; '.join(specs)}."


def _cxx_runtime(torch: TorchOptions, rocm: RocmInstall) -> list[str]:
    """What a program would require that used all of the compiler's C++ library."""
    for _, path in rocm.tree.glob(torch.options["system_dirs"], "libstdc++.so.6"):
        library = read_elf(path)
        user = replace(
            library,
            needed=("libstdc++.so.6",),
            version_needs={"libstdc++.so.6": tuple(library.version_definitions)},
        )
        return [minimum_versions([user])["libstdcxx"]]
    return []


def _missing_room(node: Node, torch: TorchOptions, settings: Settings) -> Iterator[str]:
    once, each = _DISK[node.profile]
    needed = once + each * len(node.platform.targets)
    if (free := shutil.disk_usage(settings.cache).free / 1e9) < needed:
        yield (
            f"It needs {needed} GB in {settings.cache}, and {free:.0f} GB is free. "
            "Free some, or set ROCFORGE_CACHE to a folder on a larger disk."
        )
    one_job = int(torch.settings["JOB_MEGABYTES"])
    if (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6) < one_job:
        yield f"One compiler may take {one_job} MB of memory, and this machine has {memory} MB."
