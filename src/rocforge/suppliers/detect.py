"""Finding the ROCm installations of a machine, and their versions."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from rocforge.catalog.version import RocmVersion
from rocforge.roots.sandbox import resolve_in

_INFO_FILES = (".info/version", ".info/version-dev", ".info/version-libs")
_HIP_HEADERS = ("include/hip/hip_version.h", "hip/include/hip/hip_version.h")
# HIP's version is the last resort. It has ROCm's major and minor, but its patch is a build number.
_HEADERS = (
    ("include/rocm-core/rocm_version.h", "ROCM"),
    ("include/rocm_version.h", "ROCM"),
    *((header, "HIP") for header in _HIP_HEADERS),
)
_HIPCC_DEPTH = 3  # bin/hipcc, hip/bin/hipcc, or Debian's lib/llvm-N/bin beneath /usr


@dataclass(frozen=True)
class Installation:
    root: Path
    version: RocmVersion


def find_installations(
    environment: Mapping[str, str] = os.environ, opt: Path = Path("/opt"), usr: Path = Path("/usr")
) -> list[Installation]:
    """Best first: ROCM_PATH, ROCM_HOME, hipcc's, /opt/rocm, /opt/rocm-* (newest first), /usr."""
    hipcc_roots = _roots_of_hipcc(environment.get("PATH", ""))
    chosen = [*_named(environment).values(), *hipcc_roots, opt / "rocm"]
    others = sorted(_installations(opt.glob("rocm*")), key=_recency, reverse=True)
    return list(dict.fromkeys([*_installations(chosen), *others, *_installations([usr])]))


def misleading_variables(environment: Mapping[str, str] = os.environ) -> dict[str, Path]:
    """Those of ROCM_PATH and ROCM_HOME that name a folder with no ROCm in it."""
    return {name: path for name, path in _named(environment).items() if not version_of(path)}


def version_of(rocm_path: PurePath, root: Path = Path("/")) -> RocmVersion | None:
    """The version of the ROCm at `rocm_path`, which is a path as seen inside `root`."""
    for name in _INFO_FILES:
        text = _read(root, rocm_path / name)
        if match := re.match(r"\s*(\d{1,3})\.(\d{1,3})(?:\.(\d{1,6}))?", text):
            return RocmVersion(int(match[1]), int(match[2]), int(match[3]) if match[3] else None)
    for name, macro in _HEADERS:
        pattern = rf"^\s*#\s*define\s+{macro}_VERSION_(\w+)\s+(\d{{1,9}})\b"
        found = re.findall(pattern, _read(root, rocm_path / name), re.MULTILINE)
        parts = {part: int(number) for part, number in found}
        if "MAJOR" in parts and "MINOR" in parts:
            patch = parts.get("PATCH") if macro == "ROCM" else None
            return RocmVersion(parts["MAJOR"], parts["MINOR"], patch)
    return None


def _named(environment: Mapping[str, str]) -> dict[str, Path]:
    return {
        name: Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's may raise
        for name in ("ROCM_PATH", "ROCM_HOME")
        if (value := environment.get(name, "").strip())
    }


def _installations(folders: Iterable[Path]) -> Iterator[Installation]:
    for folder in folders:
        root = Path(os.path.realpath(folder))
        if version := version_of(root):
            yield Installation(root, version)


def _roots_of_hipcc(search_path: str) -> Iterator[Path]:
    for folder in filter(None, search_path.split(os.pathsep)):
        if hipcc := shutil.which("hipcc", path=folder):
            parents = Path(hipcc).resolve().parents[1 : _HIPCC_DEPTH + 1]
            candidates = [parent for parent in parents if version_of(parent)]
            # Through ROCm 5.1, hipcc is in the component folder hip/, which has a version too.
            if len(candidates) > 1 and candidates[0].name == "hip":
                del candidates[0]
            yield from candidates[:1]


def _recency(installation: Installation) -> tuple[RocmVersion, int, Path]:
    return installation.version, installation.version.patch or 0, installation.root


def _read(root: Path, path: PurePath) -> str:
    try:
        file = resolve_in(root, path)
        return file.read_text(errors="replace") if file.is_file() else ""
    except OSError:
        return ""
