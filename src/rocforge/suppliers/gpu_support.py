"""Finding, before anything is compiled, the GPUs that a component's files cannot serve."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from rocforge.catalog.model import Component
from rocforge.catalog.optional import optional_library
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.elf.bundles import read_bundles, serves
from rocforge.elf.kernel_data import files_under, tensile_parts
from rocforge.elf.repack.selection import Selection

Parts = Sequence[Sequence[GpuTarget]]
"""The targets of each bundle, or of each kind of kernel file. A GPU needs all of them."""


def gpu_code_of(selection: Selection) -> dict[str, Parts]:
    """Return the parts of each library and Tensile folder that holds GPU code, by its name."""
    code: dict[str, Parts] = {
        soname: [bundle.targets for bundle in read_bundles(library.path) if bundle.has_device_code]
        for soname, library in {**selection.libraries, **selection.private}.items()
    }
    for destination, folder in selection.data.items():
        if _is_tensile(destination):
            code[destination] = list(map(sorted_targets, tensile_parts(files_under(folder))))
    return {name: parts for name, parts in code.items() if parts}


def lacks_tensile_files(component: Component, selection: Selection) -> bool:
    """Whether the library cannot work without Tensile's files, and its folder was not found."""
    is_required = any(map(_is_tensile, component.data)) and not optional_library(component.name)
    return is_required and not any(map(_is_tensile, selection.data))


def shortfalls(
    component: str, code: Mapping[str, Parts], gpus: Sequence[GpuTarget], supplier: str
) -> Iterator[str]:
    """Yield a sentence for each file and GPU that it should serve and does not."""
    for name, parts in code.items():
        if optional_library(component) or optional_library(name):
            continue
        for gpu in gpus:
            count = sum(serves(part, gpu) for part in parts)
            if count == len(parts):
                continue
            if _is_tensile(name):
                yield f"{component} from {supplier} lacks Tensile's files for {gpu}."
            elif count:
                yield f"{name} from {supplier} has {gpu} in only {count} of {len(parts)} bundles."
            else:
                yield f"{name} from {supplier} has no code for {gpu}."


def wholly_unserved(code: Mapping[str, Parts], gpus: Sequence[GpuTarget]) -> tuple[GpuTarget, ...]:
    """Return the GPUs for which some library or Tensile folder has nothing at all."""
    return tuple(
        gpu
        for gpu in gpus
        if not all(any(serves(part, gpu) for part in parts) for parts in code.values())
    )


def _is_tensile(destination: str) -> bool:
    return PurePath(destination).name == "library"
