"""The variables and folders on which HIP, comgr, MIOpen and Triton depend.

A job inherits them from the shell that submitted it, and a module for another ROCm sets several.
"""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from rocforge.doctor.environment import Environment
from rocforge.output import Finding
from rocforge.resolve.identity import library_package, without_release

# comgr takes the first of these that is set, and has no second choice if that one is no use.
_TEMPORARY = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")
_KERNEL_FOLDERS = ("ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH")
_RUNTIME = re.compile(r"[^\s:]*lib(?:amdhip64|hsa-runtime64|amd_comgr)\.so[^\s:]*")
_HIP, _HIPCC = library_package("hip"), library_package("hipcc")


class _Harmful(NamedTuple):
    """A variable that does harm to the users of a package, unless it names a part of theirs."""

    name: str
    package: str
    severity: Literal["error", "warning"]
    effect: str


_HARMFUL = (
    _Harmful("HIP_DEVICE_LIB_PATH", _HIP, "error", "HIP may crash at its first stream"),
    _Harmful("HSA_MODEL_TOPOLOGY", _HIP, "error", "ROCm looks for a simulator in place of the GPU"),
    _Harmful("HSA_TOOLS_LIB", _HIP, "warning", "ROCm loads this tool into every program"),
    _Harmful("MIOPEN_DEVICE_ARCH", "miopen", "warning", "MIOpen compiles for this GPU, not yours"),
    _Harmful("MIOPEN_SYSTEM_DB_PATH", "miopen", "warning", "MIOpen reads another's tuning data"),
    _Harmful("TRITON_LIBHIP_PATH", "triton", "error", "Triton loads a second HIP, or none"),
    _Harmful("TRITON_HIP_LLD_PATH", "triton", "warning", "Triton links with another ROCm's lld"),
    _Harmful("ROCM_HOME", _HIPCC, "warning", "PyTorch builds extensions with that ROCm"),
    _Harmful("ROCM_PATH", _HIPCC, "warning", "PyTorch builds extensions with that ROCm"),
)


class _Cache(NamedTuple):
    """A folder in which a package keeps the kernels that it compiles."""

    variable: str
    package: str
    default: str
    """Our packages move elsewhere if this is closed, but cannot tell that it is full."""


_CACHES = (
    _Cache("MIOPEN_CUSTOM_CACHE_DIR", "miopen", "~/.cache/miopen"),
    _Cache("MIOPEN_USER_DB_PATH", "miopen", "~/.config/miopen"),
    _Cache("TRITON_CACHE_DIR", "triton", "~/.triton/cache"),
    _Cache("TORCHINDUCTOR_CACHE_DIR", "triton", "TMPDIR"),
)


def variable_findings(
    variables: Mapping[str, str], environment: Environment | None
) -> Iterator[Finding]:
    name = next((name for name in _TEMPORARY if name in variables), None)
    temporary = Path(variables[name] if name else "/tmp")
    if error := _error_on_writing(temporary):
        message = (
            f"HIP crashes if it cannot compile its own kernels in {temporary}: {error.strerror}. "
            "Set TMPDIR to a folder that this job can write to."
        )
        yield Finding("variables", "error", name or str(temporary), message)
    if environment:
        packages = set(map(without_release, environment.records))
        yield from _harmful(variables, environment, packages)
        yield from _kernel_folders(variables, environment)
        for cache in _CACHES:
            if cache.package in packages:
                yield from _cache_findings(cache, variables, temporary)


def _harmful(
    variables: Mapping[str, str], environment: Environment, packages: set[str]
) -> Iterator[Finding]:
    for name, package, severity, effect in _HARMFUL:
        value = variables.get(name)
        if value and package in packages and not environment.holds(Path("/", value)):
            yield Finding("variables", severity, name, f"It is {value}, so {effect}. Unset it.")
    for library in _RUNTIME.findall(variables.get("LD_PRELOAD", "")):
        if not environment.holds(Path("/", library)):
            message = f"It mixes {library} with this environment's ROCm. Take that out."
            yield Finding("variables", "warning", "LD_PRELOAD", message)
    compiler = variables.get("CC")
    if "triton" in packages and compiler and not shutil.which(compiler, path=variables.get("PATH")):
        message = f"Triton compiles with {compiler}, and there is no such program here. Unset it."
        yield Finding("variables", "error", "CC", message)


def _kernel_folders(variables: Mapping[str, str], environment: Environment) -> Iterator[Finding]:
    for name in _KERNEL_FOLDERS:
        if (folder := variables.get(name)) is None:
            continue
        if not os.path.isdir(folder):  # noqa: PTH112 (to pathlib, "" is a folder)
            message = "It names no folder, so the first matrix product fails. Unset it."
            yield Finding("prefix", "error", name, message)
        elif not environment.holds(folder):
            message = (
                f"It replaces this environment's kernels with those in {folder}, which were not "
                "checked and may be of another release. Unset it."
            )
            yield Finding("prefix", "warning", name, message)


def _cache_findings(
    cache: _Cache, variables: Mapping[str, str], temporary: Path
) -> Iterator[Finding]:
    chosen = variables.get(cache.variable)
    if cache.variable == "TRITON_CACHE_DIR" and not chosen and "TRITON_HOME" in variables:
        chosen = f"{variables['TRITON_HOME']}/.triton/cache"
    text = chosen or cache.default.replace("TMPDIR", str(temporary))
    folder = Path(re.sub("^~", lambda _: variables.get("HOME", "/"), text)).absolute()
    existing = next(filter(os.path.exists, (folder, *folder.parents)))
    error = _error_on_writing(existing)
    if error and (chosen or error.errno in (errno.ENOSPC, errno.EDQUOT)):
        reason = error.strerror
    elif not error and cache.package == "triton" and os.statvfs(existing).f_flag & os.ST_NOEXEC:
        reason = "Its disk is mounted with noexec"
    else:
        return
    message = f"Compiled kernels cannot be kept in {folder}: {reason}. Set this to another folder."
    yield Finding("variables", "error", cache.variable, message)


def _error_on_writing(folder: Path) -> OSError | None:
    """Only a write shows a full disk or quota, and on NFS only one that has been flushed."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except OSError as error:
        return error
    return None
