"""A GPU works only if every layer has code for it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.verify.audit.effort import Skip
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.formats.kpack import PLACEHOLDER
from rocforge.verify.audit.layers import Layer, served_by

_SYMPTOMS = {
    "library": 'Kernels fail with "hipErrorNoBinaryForGpu" or "invalid device function".',
    "kernels": 'The first matrix product fails with "Cannot read TensileLibrary.dat" or finds '
    "no kernel.",
}


def check(evidence: Evidence) -> Iterator[Fault]:
    """Find what is wrong with the layers of one path, whatever the other paths hold."""
    for layer in evidence.layers:
        if layer.unreadable:
            yield error(
                layer.path,
                f"{layer.unreadable} So nothing is known of the GPUs that it serves. If the file "
                "is intact, upgrade rocforge.",
                "unreadable",
            )
        elif layer.kpack_paths:
            evidence.effort.skip(Skip.KPACK, len(layer.named))
            if not layer.named and not evidence.gpus:
                # AMD ships the archives in a package for each GPU.
                may_come = evidence.audited.declared.dependencies or not layer.required
                yield (warning if may_come else error)(layer.path, _no_archive(layer), "kpack")
    if not evidence.gpus:
        yield from _compared(_comparable(evidence.layers))


def across(
    layers: Sequence[Layer], gpus: Sequence[GpuTarget], path: Path, are_one_stack: bool
) -> Iterator[Fault]:
    """Hold the layers of every path against the GPUs, or else against each other."""
    for gpu in gpus:
        for layer in layers:
            if not layer.unreadable and not layer.allows(gpu):
                yield _unserved(layer, gpu)
        if not any(layer.required or layer.serves(gpu) for layer in layers):
            yield error(
                path,
                f"Nothing here has GPU code for {gpu}. Check the path, or leave out --arch for "
                "binaries that only call other libraries.",
                "no code",
                str(gpu),
            )
    if not gpus and are_one_stack and not served_by(layers):
        yield from _compared(_comparable(layers))


def _comparable(layers: Sequence[Layer]) -> list[Layer]:
    """The required layers, less those that already have a finding for serving nothing."""
    return [
        layer
        for layer in layers
        if layer.required and not layer.unreadable and (layer.named or not layer.kpack_paths)
    ]


def _unserved(layer: Layer, gpu: GpuTarget) -> Fault:
    report = error if layer.required else warning
    if layer.kpack_paths:
        return report(layer.path, _no_archive(layer, gpu), f"kpack {gpu}")
    if layer.optional is None:
        return error(layer.path, _shortfall(layer, [gpu]), f"lacks {gpu}")
    if layer.kind == "databases":
        return warning(
            layer.path,
            f"MIOpen has no database for {gpu}, so the first run of each convolution is slow "
            "while it searches for a kernel. Ship one if the supplier has it.",
        )
    return warning(
        layer.path, f"{layer.optional.title} has no kernels for {gpu}. {layer.optional.without_it}"
    )


def _no_archive(layer: Layer, gpu: GpuTarget | None = None) -> str:
    archive = layer.kpack_paths[0].replace(PLACEHOLDER, gpu.processor if gpu else "gfx*")
    return (
        f"Its GPU code is kept in kpack archives, and {archive} is missing. "
        f"{_SYMPTOMS['library']} Install the package that has the archive for your GPU."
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
            yield report(layer.path, _shortfall(layer, missing), f"lacks {_listed(missing)}")
        elif report is error:
            yield error(
                layer.path,
                f"No GPU is served by every layer; this one has {_listed(layer.named)}. "
                f"{_SYMPTOMS[layer.kind]} Build all of them for the same targets.",
                "nothing in common",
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
            facts.append(f"{gpu} has only some of its files, and needs an index and Kernels.so")
    return (
        f"{'; '.join(facts)}. It serves {_listed(layer.served) or 'no GPU'}. "
        f"{_SYMPTOMS[layer.kind]} Build or install it for the GPUs that you need."
    )


def _listed(gpus: Sequence[GpuTarget]) -> str:
    return ", ".join(map(str, gpus))
