"""What a build will cost, what of it is cached, and whether anybody has built it before."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from rocforge.catalog.costs import costs_of
from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import Catalog, CxxAbi
from rocforge.catalog.support import UNTRIED
from rocforge.channel.records import Record, read_info
from rocforge.errors import InputError
from rocforge.pipeline.matrix import MatrixJob
from rocforge.progress import Progress
from rocforge.resolve.graph import Graph, Node
from rocforge.settings import Settings
from rocforge.suppliers import supplier_of
from rocforge.suppliers.base import working_space
from rocforge.system import cache

# Each library is repackaged and each product tested once for each set of GPUs.
_SECONDS_FOR_EACH_PACKAGE = 20
# conda-build, and the packages from conda-forge that builds and tests install.
_TOOLS_DOWNLOAD, _TOOLS_DISK = 400 * 10**6, 2 * 10**9


@dataclass(frozen=True)
class Estimate:
    download_bytes: int | None
    """None if the supplier cannot tell without the network. `disk_bytes` then lacks its ROCm."""
    disk_bytes: int
    cpu_seconds: int
    """If no object is in ccache, which only a configured build could tell."""
    cached: Sequence[str]
    """Any of "rocm", "tools" and the products' names. These add nothing to the figures."""


def estimate(graph: Graph, settings: Settings) -> Estimate:
    """Look at the catalog and the cache alone. This downloads and writes nothing."""
    stack = graph.stack
    built = [node for node in graph.products if _is_built(replace(graph, root=node), settings)]
    ready = {each.name for node in built for each in (*node.all_deps, node)}
    to_build = [node for node in graph if node.name not in ready]
    cached = [node.name for node in built]

    download = disk = 0
    debs = supplier_of(graph).locked_packages(graph)
    missing = [deb for deb in debs or () if not cache.has("debs", deb.sha256, settings)]
    download += sum(deb.size for deb in missing)
    disk += sum(deb.installed_size for deb in missing)
    if debs and not missing:
        cached.append("rocm")
    if any(cache.entries("conda", settings)):
        cached.append("tools")
    else:
        download += _TOOLS_DOWNLOAD
        disk += _TOOLS_DISK

    seconds = _SECONDS_FOR_EACH_PACKAGE * len(to_build) * len(stack.target_sets)
    for node in to_build:
        if not node.source:
            continue
        costs = costs_of(node.name)
        minutes = costs.in_profile(node.profile)
        seconds += round(60 * (minutes.once + minutes.each_gpu * len(stack.targets)))
        if not (node.source.path or cache.has("downloads", node.source.sha256 or "-", settings)):
            download += costs.source_megabytes * 10**6
    if to_build:
        rocm_size = sum(deb.installed_size for deb in debs or ())
        disk += working_space(graph, rocm_size, to_build)
    return Estimate(None if debs is None else download, disk, seconds, cached)


def announce(graph: Graph, progress: Progress) -> None:
    """Say what a user would want to know before waiting for hours."""
    if graph.supplier_reason:
        progress.note(f"==> Using the {graph.stack.supplier} supplier. {graph.supplier_reason}")
    for line in never_built(graph) or ["This combination has been built before"]:
        progress.note(f"==> {line}")


def never_built(graph: Graph) -> list[str]:
    """Say in what ways each product goes beyond what has been built with this real ROCm."""
    catalog = load_catalog()  # What has been tried is no input, so the graph does not hold it.
    return [f"{node.name} {why}" for node in graph.products if (why := _novelty(node, catalog))]


def _novelty(node: Node, catalog: Catalog) -> str | None:
    if node.recipe:
        return "is your own recipe, so the catalog has no record of it"
    stack = node.stack
    release = catalog.release(stack.rocm, stack.supplier)
    status = release.tried.get(node.name, UNTRIED) if release else UNTRIED
    # A wheel is a source that is only repackaged.
    how = "built" if node.source and not node.source.wheels else "repackaged"
    if not release or not status.startswith(how):
        return f"has never been {how} with ROCm {stack.rocm.release} from {stack.supplier}"
    if node.source:
        usual = catalog.sources[node.name][release.sources[node.name]]
        if node.is_custom or node.patches or node.version != usual.version:
            return "has never been built from this source with these patches"
        if node.cxx_abi is not CxxAbi.CXX11 or set(node.pythons) - {node.default_python}:
            return "has been built only for its default Python and C++ ABI"
    tried = release.tried_for.get(node.name, {}).get(node.profile, "").split()
    gpus = dict.fromkeys(gpu.processor for gpu in stack.targets if gpu.processor not in tried)
    if gpus and node.name in release.tried_for:
        profile = f" in the {node.profile} profile" if how == "built" else ""
        return f"has never been {how} for {', '.join(gpus)}{profile}"
    return None


def _is_built(graph: Graph, settings: Settings) -> bool:
    records = list(_cached_records(graph.root, settings))
    jobs = (MatrixJob(graph, python) for python in graph.root.pythons or [None])
    return bool(records) and not any(job.lacking_in(records) for job in jobs)


def _cached_records(node: Node, settings: Settings) -> Iterator[Record]:
    for entry in cache.entries("packages", settings):
        if f"-{node.version}-" in entry.name:
            with suppress(InputError, OSError):  # it is still being built
                yield read_info(entry / f"{entry.name}.conda", "index.json")
