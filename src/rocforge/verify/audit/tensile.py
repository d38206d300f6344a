"""A kernel folder must hold every file that its indexes send rocBLAS or hipBLASLt to."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.elf.kernel_data import TENSILE_HELPERS, TENSILE_INDEX, target_of
from rocforge.errors import InputError
from rocforge.verify.audit.contents import reason
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.formats import tensile
from rocforge.verify.audit.formats.tensile import TensileIndex
from rocforge.verify.audit.layers import Layer
from rocforge.verify.audit.lookups import files_in

# A fallback's code adds its GPU to the name of its description, and any code may add features.
_CODE = re.compile(r"(.+?)(?:(?<=_fallback)_gfx[\w-]+?)?(?:-(?:xnack|sramecc)[+-])*\.(?:co|hsaco)")
_DESCRIPTION = re.compile(r"(.+?)\.(?:dat|yaml)(?:\.\w+)?")


def check(evidence: Evidence) -> Iterator[Fault]:
    for layer in evidence.layers:
        if layer.kind == "kernels" and not layer.unreadable:
            yield from _folder(evidence, layer)


def _folder(evidence: Evidence, layer: Layer) -> Iterator[Fault]:
    files = files_in(layer.path, evidence.audited)
    for file in files:
        name, path = PurePosixPath(file).name, layer.path / file
        if not name.startswith("TensileLibrary") or not name.endswith((".dat", ".yaml")):
            continue
        try:
            if TENSILE_INDEX.fullmatch(name):
                yield from _index(evidence, layer, file, tensile.read_index(path), files)
            else:
                tensile.read_whole(path)
        except InputError as problem:
            message = f"{reason(problem, path)} Matrix products that need it fail or abort."
            yield error(path, f"{message} Install it again.", "damaged")


def _index(
    evidence: Evidence, layer: Layer, file: str, index: TensileIndex, files: Sequence[str]
) -> Iterator[Fault]:
    descriptions: set[str] = set()
    code: dict[str, list[GpuTarget]] = {}
    for other in files:
        name = PurePosixPath(other).name
        if (match := _CODE.fullmatch(name)) and (target := target_of(other)):
            code.setdefault(match[1], []).append(target)
        elif match := _DESCRIPTION.fullmatch(name):
            descriptions.add(match[1])

    # The helper kernels tell which GPUs, in which modes, the folder is meant for.
    helpers = (other for other in files if PurePosixPath(other).name.startswith(TENSILE_HELPERS))
    own = target_of(file)
    for gpu in sorted_targets(filter(None, map(target_of, helpers))):
        if own and not (gpu.may_run_on(own) or own.may_run_on(gpu)):
            continue
        # An index that is not lazy loads all of a GPU's own kernels from one file.
        is_eager = not index.lazy_names and "lazy" not in file and gpu.processor in index.processors
        needed = {f"TensileLibrary_{gpu.processor}"} if is_eager else index.lazy_names
        missing = [f"{name}.dat" for name in sorted(index.lazy_names - descriptions)]
        missing += [
            f"the code of {name}"
            for name in sorted(needed)
            if not any(target.may_run_on(gpu) for target in code.get(name, ()))
        ]
        if missing:
            is_wanted = not evidence.gpus or any(map(gpu.may_run_on, evidence.gpus))
            more = f" and {len(missing) - 1} more" if missing[1:] else ""
            yield (error if is_wanted and layer.required else warning)(
                layer.path,
                f"For {gpu}, {file} needs {missing[0]}{more}, which the folder lacks. Matrix "
                "products of those types fail. Copy the files again, with those that belong to "
                "no one GPU.",
                "incomplete",
            )
