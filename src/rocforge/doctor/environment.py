"""An installed environment, as conda's records describe it, and what would keep it from working.

No library is opened, so this is quick on a cluster's shared disks too. audited.py reads them all.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from rocforge.address import Address
from rocforge.catalog.targets import GpuTarget
from rocforge.doctor.machine import Machine, Version, dotted, numbers_in
from rocforge.output import Finding
from rocforge.resolve import identity

Record = Mapping[str, Any]
"""A file in conda-meta."""

PYTORCH = "pytorch-rocm"
# The folders that have a file for each GPU, and that every program needs.
_FILES_BY_GPU = ("lib/libtorch/gpus", "lib/rocblas/library")
_BINARY = re.compile(r"\.(so(\.\d+)*|hsaco|co|dat)$")
_MODULE = re.compile(r"site-packages/(\w+)/__init__\.py$")
_DISTRIBUTION = re.compile(r"site-packages/(\w+)-[^/]*\.dist-info/")
_COMPANIONS = ("torchaudio", "torchvision")
_FIND_MODULES = """
import importlib.util, json, sys
print(json.dumps({n: getattr(importlib.util.find_spec(n), "origin", None) for n in sys.argv[1:]}))
"""


@dataclass(frozen=True)
class Environment:
    prefix: Path
    records: Mapping[str, Record]
    """Those of rocforge's packages, by name."""
    layers: Mapping[str, Callable[[GpuTarget], bool]] = field(default_factory=dict)
    """For each part that is made for certain GPUs, whether it serves one."""
    glibc: Version | None = None
    """The oldest that it runs on."""
    hip: Version = ()
    has_numbered_overrides: bool = True
    """The runtime has had them since ROCm 6.2. An older one ignores them without a word."""
    damage: Sequence[Finding] = ()

    @classmethod
    def read(cls, prefix: Path) -> Self:
        records, unreadable = _our_records(prefix)
        depends = (spec for record in records.values() for spec in record.get("depends", ()))
        floors = [numbers_in(spec) for spec in depends if spec.startswith("__glibc >=")]
        hip, hsa = (records.get(identity.library_package(name), {}) for name in ("hip", "hsa"))
        return cls(
            prefix=prefix,
            records=records,
            layers=dict(_layers(records)),
            glibc=max(floors, default=None),
            hip=numbers_in(hip.get("version", "")),
            has_numbered_overrides=not hsa or numbers_in(hsa["version"]) >= (6, 2),
            damage=[*unreadable, *_changed_files(prefix, records)],
        )

    @classmethod
    def in_use(cls, variables: Mapping[str, str]) -> Self | None:
        """The one that this program is part of, or else the active one, if it has GPU code."""
        prefixes = filter(None, (sys.prefix, variables.get("CONDA_PREFIX")))
        candidates = (cls.read(Path(prefix)) for prefix in prefixes)
        return next((each for each in candidates if each.layers), None)

    @property
    def channel(self) -> str | None:
        """Where its packages came from, without any password."""
        urls = (record["url"] for record in self.records.values() if record.get("url"))
        return next((Address(url).public.rsplit("/", 2)[0] for url in urls), None)

    @property
    def product(self) -> str:
        """What to ask conda for, in order to have the same for another GPU."""
        others = [] if "pytorch" in self.records else filter(identity.release_in, self.records)
        return next(iter(others), PYTORCH)

    @property
    def selectors(self) -> list[str]:
        return list(filter(identity.selected_gpu, self.records))

    def holds(self, path: str | Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.prefix.resolve())

    def findings(self, machine: Machine) -> Iterator[Finding]:
        yield from self.damage
        place = str(self.prefix)
        if not self.layers:
            message = "There is no ROCm GPU code here. A PyTorch in it is a CPU or CUDA build."
            yield Finding("targets", "error", place, message)
        if machine.glibc and self.glibc and self.glibc[:2] > machine.glibc:
            message = (
                f"It needs glibc {dotted(self.glibc)}, and this system has "
                f"{dotted(machine.glibc)}. Use a newer system, a container of one, or packages "
                "built on an older one."
            )
            yield Finding("glibc", "error", place, message)
        # HIP 6.1 to 6.3 read a library's path from /proc/self/maps, and stop at a space.
        if (6, 1) <= self.hip < (6, 4) and re.search(r"\s", real := str(self.prefix.resolve())):
            message = (
                "This HIP cannot load kernels from a path that has a space in it, and a link does "
                "not help. Create the environment again under a path that has none."
            )
            yield Finding("prefix", "error", real, message)
        yield from _python_findings(self, machine.environment)


def reads_numbered_overrides(environment: Environment | None) -> bool:
    """A runtime that is not installed yet is taken for a recent one."""
    return environment is None or environment.has_numbered_overrides


def _our_records(prefix: Path) -> tuple[dict[str, Record], list[Finding]]:
    records, unreadable = {}, []
    for path in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, build = path.stem.rsplit("-", 2)
        if identity.is_base_package(name) or identity.is_for_a_release(build):
            try:
                records[name] = {"version": version, "build": build} | json.loads(path.read_bytes())
            except (OSError, ValueError, TypeError):
                message = "It cannot be read. Create the environment again."
                unreadable.append(Finding("files", "error", str(path), message))
    return records, unreadable


def _layers(records: Mapping[str, Record]) -> Iterator[tuple[str, Callable[[GpuTarget], bool]]]:
    """The mutex names up to three GPUs. For a larger set, the names of kernel files do."""

    def serving(processors: Collection[str]) -> Callable[[GpuTarget], bool]:
        return lambda gpu: gpu.processor in processors

    label = records.get(identity.GPU_MUTEX, {}).get("build", "")
    if named := identity.processors_named_in(label):
        yield f"the packages for {label}", serving(named)
        return
    files = [file for record in records.values() for file in record.get("files", ())]
    for folder in _FILES_BY_GPU:
        names = " ".join(file for file in files if file.startswith(f"{folder}/"))
        if named := identity.processors_named_in(names):
            yield folder, serving(named)


def _changed_files(prefix: Path, records: Mapping[str, Record]) -> Iterator[Finding]:
    """pip leaves conda's records as they were, and so does the purge of a scratch disk."""
    changed = {
        name: files
        for name, record in records.items()
        if (files := [each["_path"] for each in _sample(record) if _differs(prefix, each)])
    }
    if not changed:
        return
    files = [file for each in changed.values() for file in each]
    remedy = f"`conda install --force-reinstall {' '.join(changed)}`, with the channels as before"
    if by_pip := sorted({match[1] for file in files if (match := _DISTRIBUTION.search(file))}):
        names = " ".join(by_pip)
        message = f"pip has replaced {names}. Run `pip uninstall {names}`, then {remedy}."
    else:
        message = f"It is missing or has changed, and other files may have too. Run {remedy}."
    yield Finding("files", "error", files[0], message)


def _sample(record: Record) -> list[Record]:
    """Every library and kernel file, and one other file from each folder."""
    chosen = {}
    for entry in record.get("paths_data", {}).get("paths", ()):
        if not (path := entry["_path"]).endswith(".pyc"):
            chosen[path if _BINARY.search(path) else path.rpartition("/")[0]] = entry
    return list(chosen.values())


def _differs(prefix: Path, entry: Record) -> bool:
    try:
        size = (prefix / entry["_path"]).stat().st_size
    except OSError:
        return True
    # Installing writes the prefix into some text files, which changes their size.
    is_verbatim = entry.get("path_type") == "hardlink" and _BINARY.search(entry["_path"])
    return bool(is_verbatim) and size != entry.get("size_in_bytes", size)


def _python_findings(environment: Environment, variables: Mapping[str, str]) -> Iterator[Finding]:
    """Ask the Python that the user would get where it finds our modules. It imports none."""
    files = (file for record in environment.records.values() for file in record.get("files", ()))
    ours = {match[1] for file in files if (match := _MODULE.search(file))}
    if not ours:
        return
    python = str(environment.prefix.absolute() / "bin/python")
    if Path(variables.get("CONDA_PREFIX") or "/").resolve() == environment.prefix.resolve():
        python = shutil.which("python", path=variables.get("PATH")) or python
    try:
        origins = _origins(python, ours.union(_COMPANIONS), variables)
    except (OSError, ValueError, subprocess.SubprocessError):
        suspects = [name for name in ("PYTHONHOME", "PYTHONPATH") if variables.get(name)]
        remedy = f"Unset {' and '.join(suspects)}." if suspects else "Install it again."
        yield Finding("python", "error", python, f"It does not start. {remedy}")
        return
    for name, origin in sorted(origins.items()):
        if name in ours and not (origin and environment.holds(Path(origin).parent)):
            if message := _why_not_ours(environment, python, origin, variables):
                yield Finding("python", "error", name, message)
        elif name not in ours and "torch" in ours and origin and _is_for_cuda(Path(origin)):
            message = (
                f"The one in {Path(origin).parents[1]} is built for CUDA, and fails beside this "
                f"PyTorch. Run `pip uninstall {name}`, and install it with conda from the channel."
            )
            yield Finding("python", "error", name, message)


def _origins(
    python: str, modules: Collection[str], variables: Mapping[str, str]
) -> dict[str, str | None]:
    command = [python, "-B", "-c", _FIND_MODULES, *modules]
    result = subprocess.run(
        command, env=variables, cwd="/", capture_output=True, check=True, timeout=60
    )
    return dict(json.loads(result.stdout.strip().rpartition(b"\n")[2]))


def _why_not_ours(
    environment: Environment, python: str, origin: str | None, variables: Mapping[str, str]
) -> str | None:
    """None if the module is simply gone, which the check of files reports."""
    if not environment.holds(Path(python).parent):
        return f"`python` is {python}, which does not use this environment's. Activate that again."
    if not origin:
        return None
    folder = Path(origin).parents[1]
    fact = f"Python takes the one in {folder}, and not this environment's."
    if folder in map(Path, variables.get("PYTHONPATH", "").split(os.pathsep)):
        return f"{fact} Take that folder out of PYTHONPATH."
    return f"{fact} Set PYTHONNOUSERSITE=1, or remove that one with `pip uninstall`."


def _is_for_cuda(module: Path) -> bool:
    version = module.with_name("version.py")
    return version.is_file() and b"+cu" in version.read_bytes()
