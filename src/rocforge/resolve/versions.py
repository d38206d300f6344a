"""Choosing each product's version, and refusing versions that cannot work together."""

from msgspec import structs

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Source
from rocforge.catalog.ranges import VersionRange
from rocforge.errors import InputError
from rocforge.resolve.graph import Node
from rocforge.resolve.offer import Offer


def choose_source(product: str, wanted: str | None, offer: Offer, catalog: Catalog) -> Source:
    """The release's own source, unless `wanted` names a version that it does not have."""
    sources = catalog.sources[product]
    usual = sources[offer.release.sources[product]]
    if wanted is None:
        return usual
    candidates = [s for s in (usual, *sources.values()) if s.version in VersionRange(f"=={wanted}")]
    if not candidates:
        known = ", ".join(dict.fromkeys(source.version for source in sources.values()))
        raise InputError(
            f"{product} {wanted} is not in the catalog.",
            f"Choose from {known}, or bring that version with --source.",
        )
    for source in candidates:
        if offer.rocm.full in source.rocm:
            return source
    first = candidates[0]
    raise InputError(
        f"{product} {first.version} works with ROCm {first.rocm}, not {offer.rocm}. "
        f"{first.reason}".strip(),
        f"ROCm {offer.rocm.release} builds {product} {usual.version} when --with is left out.",
    )


def with_known_limits(custom: Source, product: str, offer: Offer, catalog: Catalog) -> Source:
    """A source that the user brings takes the default Python of the version nearest to it."""
    sources = catalog.sources[product]
    usual = sources[offer.release.sources[product]]
    version = custom.version or usual.version
    same_series = VersionRange(f"=={'.'.join(version.split('.')[:2])}")
    nearest = next((s for s in (usual, *sources.values()) if s.version in same_series), usual)
    return structs.replace(custom, version=version, python=nearest.python)


def check_versions(node: Node) -> None:
    """Raise InputError unless the node's source works with its Pythons and the products below."""
    source = node.source
    if not source or node.is_custom:
        return
    title = f"{node.name} {source.version}"
    for python in node.pythons:
        if python not in source.python:
            raise InputError(
                f"{title} does not support Python {python}.",
                f"Choose from {', '.join(source.python)}.",
            )
    for name, versions in source.works_with.items():
        if (other := node.dep(name)) and other.version not in versions:
            raise InputError(
                f"{title} works with {name} {versions}, not {other.version}.",
                f"Choose another with --with {name}=VERSION.",
            )
