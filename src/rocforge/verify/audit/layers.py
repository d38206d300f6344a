"""The layers of a ROCm stack: each library or data folder that is made for certain GPUs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from rocforge.catalog.targets import GENERIC, GpuTarget, sorted_targets
from rocforge.elf.bundles import read_bundles, serves
from rocforge.elf.kernel_data import target_of
from rocforge.errors import InputError
from rocforge.verify.audit.contents import Binary, Contents, reason
from rocforge.verify.audit.lookups import data_folder, files_in

MOST_TARGETS = 200
_UNKNOWN: Mapping[frozenset[GpuTarget], int] = {frozenset(): 1}
# PyTorch asks these only on the GPUs that they serve, and uses hipBLAS or hipSPARSE elsewhere.
_OPTIONAL = ("hipblaslt", "hipsparselt")
_INDEX = re.compile(r"TensileLibrary(?:_lazy)?(_gfx[\w+-]+)?\.(?:dat|yaml)(?:\.\w+)?")


@dataclass(frozen=True)
class Layer:
    path: Path
    kind: Literal["library", "kernels", "databases"]
    parts: Mapping[frozenset[GpuTarget], int]
    """How many bundles, or kinds of file, have each set of targets. A GPU needs them all."""
    required: bool = True
    """Without an optional layer, a program is slower but runs."""
    unreadable: str | None = None

    @property
    def named(self) -> tuple[GpuTarget, ...]:
        return sorted_targets(target for part in self.parts for target in part)

    @cached_property
    def served(self) -> tuple[GpuTarget, ...]:
        return served_by([self])

    def parts_serving(self, gpu: GpuTarget) -> int:
        return sum(count for part, count in self.parts.items() if serves(part, gpu))

    def serves(self, gpu: GpuTarget) -> bool:
        return all(serves(part, gpu) for part in self.parts)


def served_by(layers: Sequence[Layer]) -> tuple[GpuTarget, ...]:
    """The GPUs that every layer serves, with a feature spelt out only where it matters."""
    deciding = [layer for layer in layers if layer.required] or layers
    named = {target.processor for layer in deciding for target in layer.named}
    served = []
    for processor in {member for name in named for member in GENERIC.get(name, (name,))}:
        # A bare name means xnack's default, which is off.
        for xnack in (None, True):
            modes = [GpuTarget(processor, sramecc, xnack) for sramecc in (False, True)]
            working = [gpu for gpu in modes if all(layer.serves(gpu) for layer in deciding)]
            served += [GpuTarget(processor, None, xnack)] if working == modes else working
            if working:
                break
    return sorted_targets(served)


def find_layers(contents: Contents) -> Iterator[Layer]:
    # A folder that no library here looks in is known by its name.
    owners = {folder: "/".join(folder.parts[-3:]).lower() for folder in contents.kernel_folders}
    databases = set(contents.database_folders)
    for binary in sorted(contents.binaries, key=lambda binary: binary.path):
        if layer := _library(binary):
            yield _limited(layer)
        if folder := data_folder(binary, contents.subject):
            if binary.family == "miopen":
                databases.add(folder)
            else:
                owners[folder] = binary.family
    for folder, owner in sorted(owners.items()):
        required = not any(name in owner for name in _OPTIONAL)
        yield _limited(_kernels(folder, files_in(folder, contents.subject), required))
    for folder in sorted(databases):
        if targets := _targets(files_in(folder, contents.subject)):
            yield _limited(Layer(folder, "databases", {targets: 1}, required=False))


def _limited(layer: Layer) -> Layer:
    if len(layer.parts) <= MOST_TARGETS // 2 and len(layer.named) <= MOST_TARGETS:
        return layer
    excess = f"It is past the limit of {MOST_TARGETS} targets in {MOST_TARGETS // 2} combinations."
    return replace(layer, parts=_UNKNOWN, unreadable=excess)


def _library(binary: Binary) -> Layer | None:
    required = binary.family not in _OPTIONAL
    try:
        bundles = read_bundles(binary.path)
    except InputError as error:
        return Layer(binary.path, "library", _UNKNOWN, required, reason(error, binary.path))
    parts = Counter(frozenset(bundle.targets) for bundle in bundles if bundle.targets)
    return Layer(binary.path, "library", parts, required) if parts else None


def _kernels(folder: Path, files: list[str], required: bool) -> Layer:
    """Tensile needs an index that covers the GPU, and code objects that run on it."""
    code = [file for file in files if file.endswith((".co", ".hsaco"))]
    parts = [_targets(code)]
    if helpers := _targets(file for file in code if Path(file).name.startswith("Kernels.so")):
        parts.append(helpers)
    indexes = [file for file in files if _INDEX.fullmatch(Path(file).name)]
    if not indexes or all(map(target_of, indexes)):
        parts.append(_targets(indexes))
    return Layer(folder, "kernels", Counter(parts), required)


def _targets(files: Iterable[str]) -> frozenset[GpuTarget]:
    return frozenset(filter(None, map(target_of, files)))
