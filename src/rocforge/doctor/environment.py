"""Whether an installed environment can work on this machine, apart from its GPU code."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from rocforge.address import Address
from rocforge.catalog.cards import OVERRIDE_VARIABLE
from rocforge.channel.index import Cause, Section
from rocforge.channel.stores import open_store
from rocforge.doctor.machine import Machine
from rocforge.elf.glibc import dotted
from rocforge.errors import RocforgeError
from rocforge.output import Finding
from rocforge.repack.notices import installed_records
from rocforge.resolve.identity import is_for_a_release
from rocforge.verify.audit import Audit
from rocforge.verify.audit.contents import find_text

_KERNEL_FOLDER_VARIABLES = ("ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH")


def has_numbered_overrides(result: Audit) -> bool:
    """The runtime has had them since ROCm 6.2. An older one ignores them without a word."""
    runtimes = [r.path for r in result.runtimes if r.family in ("hsa-runtime64", "hsakmt")]
    pattern = f"{OVERRIDE_VARIABLE}_%".encode()
    return not runtimes or any(find_text(path, pattern) for path in runtimes)


def environment_findings(result: Audit, machine: Machine, prefix: Path) -> Iterator[Finding]:
    # Whether the layers agree on GPUs that this machine lacks is beside the point.
    unreadable = {str(layer.path) for layer in result.layers if layer.unreadable}
    yield from (f for f in result.findings if f.check != "targets" or f.file in unreadable)
    if not any(layer.required for layer in result.layers):
        message = "There is no ROCm GPU code here. A PyTorch in it is a CPU or CUDA build."
        yield Finding("targets", "error", str(prefix), message)
    if machine.glibc and result.glibc and result.glibc[:2] > machine.glibc:
        yield Finding(
            "glibc",
            "error",
            str(prefix),
            f"It needs glibc {dotted(result.glibc)}, and this system has {dotted(machine.glibc)}. "
            "Use a newer system, a container of one, or packages built on an older one.",
        )
    yield from _spaces(result, prefix.resolve())
    yield from _kernel_folders(machine, prefix.resolve())
    yield from _yanked_packages(prefix)


def _yanked_packages(prefix: Path) -> Iterator[Finding]:
    """Ask the channels that our packages were installed from whether they have withdrawn any."""
    files: dict[str, set[str]] = defaultdict(set)
    for record in installed_records(prefix):
        if is_for_a_release(record.get("build", "")) and record.get("url"):
            section, _, name = record["url"].rsplit("/", 2)
            files[section].add(unquote(name))
    for section, names in files.items():
        try:
            store = open_store(section)
            yanked = store.read(store.named or Section()).withdrawn_as(Cause.YANKED)
        except (RocforgeError, OSError):
            message = "It is out of reach, so it is not known whether any package was yanked."
            yield Finding("yanked", "warning", Address(section).public, message)
            continue
        for name in sorted(names & yanked.keys()):
            message = f"Its publisher has withdrawn it: {yanked[name].reason}"
            yield Finding(
                "yanked", "error", name, f"{message.rstrip('.')}. Run `conda update --all`."
            )


def _spaces(result: Audit, prefix: Path) -> Iterator[Finding]:
    """HIP 6.1 to 6.3 read a library's path from /proc/self/maps, and stop at a space."""
    is_affected = any((6, 1) <= runtime.hip_version < (6, 4) for runtime in result.runtimes)
    if is_affected and any(letter.isspace() for letter in str(prefix)):
        yield Finding(
            "prefix",
            "error",
            str(prefix),
            "This HIP cannot load kernels from a path that has a space in it, and a link does not "
            "help. Create the environment again under a path that has none.",
        )


def _kernel_folders(machine: Machine, prefix: Path) -> Iterator[Finding]:
    for name in _KERNEL_FOLDER_VARIABLES:
        if name not in machine.environment:
            continue
        folder = Path(os.path.realpath(machine.environment[name]))
        if not machine.environment[name] or not folder.is_dir():
            message = "It names no folder, so the first matrix product fails. Unset it."
            yield Finding("prefix", "error", name, message)
        elif not folder.is_relative_to(prefix):
            message = (
                f"It replaces this environment's kernels with those in {folder}, which were not "
                "checked and may be of another release. Unset it."
            )
            yield Finding("prefix", "warning", name, message)
