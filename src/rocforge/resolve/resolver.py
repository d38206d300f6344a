"""Resolving a request against the catalog. Nothing after this sees either of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rocforge.catalog.catalog import Catalog
from rocforge.errors import InputError
from rocforge.resolve.graph import Graph, Node, Platform
from rocforge.resolve.nodes import NodeMaker
from rocforge.resolve.offer import Offer, Offering
from rocforge.resolve.request import Request
from rocforge.resolve.versions import check_versions

_ADDRESSABLE_MEGABYTES = 2**31 // 10**6


def resolve(request: Request, catalog: Catalog, suppliers: Sequence[Offering]) -> Graph:
    """`suppliers` are in order of preference. One that the request names is never replaced."""
    if request.rocm.release not in catalog.release_names:
        raise InputError(
            f"ROCm {request.rocm.release} is not a known release.",
            f"Choose from {', '.join(catalog.release_names)}.",
        )
    if request.supplier:
        named = next(supplier for supplier in suppliers if supplier.name == request.supplier)
        graph = _graph(request, catalog, named, named.offer(request, catalog))
        return replace(graph, supplier_is_default=False)

    default = next(supplier for supplier in suppliers if supplier.is_default(request, catalog))
    try:
        return _graph(request, catalog, default, default.offer(request, catalog))
    except InputError as refusal:
        for other in (supplier for supplier in suppliers if supplier is not default):
            with suppress(InputError):
                if (offer := other.offer(request, catalog)).is_available:
                    graph = _graph(request, catalog, other, offer)
                    return replace(graph, supplier_is_default=False, supplier_reason=refusal.cause)
        raise


def _graph(request: Request, catalog: Catalog, supplier: Offering, offer: Offer) -> Graph:
    platform = Platform(
        rocm=offer.rocm,
        supplier=supplier.name,
        system=offer.system,
        targets=request.targets or offer.release.targets,
        prune=request.prune,
        glibc=request.glibc,
        supplier_glibc=offer.release.glibc or offer.system.glibc,
        revision=catalog.revision + offer.revision,
        lock=offer.lock,
    )
    _check_targets(platform, offer)
    maker = NodeMaker(request, catalog, offer, platform)
    graph = Graph(
        root=maker.node(request.product),
        libraries={n: maker.node(n) for n in catalog.components if n not in catalog.products},
        library_rules=tuple(r for r in catalog.rules if r.set.keys() & {"from_conda", "private"}),
        system_is_default=request.system is None,
        origin=request.origin,
        patch_is_named=request.rocm.patch is not None,
    )
    for name in request.versions.keys() - {node.name for node in graph.products}:
        raise InputError(
            f"{request.product} is not built with {name}.", f"Leave out --with {name}."
        )
    for node in graph.products:
        check_versions(node)
        _check_size(node)
    _check_abi(request, graph.root)
    return graph


def _check_targets(platform: Platform, offer: Offer) -> None:
    served = [target.processor for target in offer.release.targets]
    missing = [str(target) for target in platform.targets if target.processor not in served]
    if missing and offer.knows_targets:
        raise InputError(
            f"ROCm {platform.rocm.release} from {platform.supplier} has no code for "
            f"{', '.join(missing)}.",
            f"Choose from {', '.join(served)} with --arch or PYTORCH_ROCM_ARCH.",
        )


def _check_size(node: Node) -> None:
    each, count = node.gpu_code_megabytes, len(node.platform.targets)
    if each * count > _ADDRESSABLE_MEGABYTES:
        raise InputError(
            f"{node.name}'s GPU code for {count} targets would pass 2 GiB, "
            "which cannot be linked without offload compression.",
            f"Split them into builds of at most {_ADDRESSABLE_MEGABYTES // each}.",
        )


def _check_abi(request: Request, root: Node) -> None:
    if request.cxx_abi not in root.options["cxx_abis"]:
        raise InputError(
            f"{root.name} {root.version} from {root.platform.supplier} has no "
            f"{request.cxx_abi} ABI.",
            "Leave out --cxx-abi; docs/pytorch.md says which builds have both.",
        )
