"""A GPU works only if every layer has code for it."""

from collections.abc import Iterator, Sequence
from itertools import product

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.layers import Layer, served_by

_SYMPTOMS = {
    "library": 'Kernels fail with "hipErrorNoBinaryForGpu" or "invalid device function".',
    "kernels": 'The first matrix product fails with "Cannot read TensileLibrary.dat" or finds '
    "no kernel.",
}


def check(evidence: Evidence) -> Iterator[Fault]:
    layers = [layer for layer in evidence.layers if not layer.unreadable]
    for layer in evidence.layers:
        if layer.unreadable:
            yield error(
                layer.path,
                f"{layer.unreadable} So nothing is known of the GPUs that it serves. If the file "
                "is intact, upgrade rocforge.",
            )
    if evidence.gpus:
        for layer, gpu in product(layers, evidence.gpus):
            if not layer.serves(gpu):
                yield _unserved(layer, gpu)
    else:
        yield from _compared([layer for layer in layers if layer.required])


def _unserved(layer: Layer, gpu: GpuTarget) -> Fault:
    if layer.required:
        return error(layer.path, _shortfall(layer, [gpu]))
    if layer.kind == "databases":
        return warning(
            layer.path,
            f"MIOpen has no database for {gpu}, so the first run of each convolution is slow "
            "while it searches for a kernel. Ship one if the supplier has it.",
        )
    return warning(
        layer.path,
        f"No kernels for {gpu}: this library serves only some GPUs. PyTorch falls back to "
        "hipBLAS or hipSPARSE there; a program that calls it directly fails, and must do the same.",
    )


def _compared(layers: Sequence[Layer]) -> Iterator[Fault]:
    """With no GPU asked for, say which layer stands in the way of each that another has."""
    named = sorted_targets(
        GpuTarget(target.processor)
        for layer in layers
        for target in layer.named
        if not target.is_generic
    )
    report = warning if served_by(layers) else error
    for layer in layers:
        served = {gpu.processor for gpu in layer.served}
        missing = [gpu for gpu in named if gpu.processor not in served]
        if missing or not served:
            yield report(layer.path, _shortfall(layer, missing))
        elif report is error:
            yield error(
                layer.path,
                f"No GPU is served by every layer; this one has {_listed(layer.named)}. "
                f"{_SYMPTOMS[layer.kind]} Build all of them for the same targets.",
            )


def _shortfall(layer: Layer, gpus: Sequence[GpuTarget]) -> str:
    total = sum(layer.parts.values())
    counts = {gpu: layer.parts_serving(gpu) for gpu in gpus}
    absent = [gpu for gpu, count in counts.items() if not count]
    facts = [f"No code for {_listed(absent) or 'any GPU'}"] if absent or not gpus else []
    for gpu, count in counts.items():
        if count and layer.kind == "library":
            facts.append(f"{gpu} is in only {count} of {total} bundles")
        elif count:
            facts.append(f"{gpu} has only some of its files, and needs an index and code objects")
    return (
        f"{'; '.join(facts)}. It serves {_listed(layer.served) or 'no GPU'}. "
        f"{_SYMPTOMS[layer.kind]} Build or install it for the GPUs that you need."
    )


def _listed(gpus: Sequence[GpuTarget]) -> str:
    return ", ".join(map(str, gpus))
