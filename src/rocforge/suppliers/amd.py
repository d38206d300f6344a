"""The `amd` supplier: the packages of AMD's apt repository, unpacked into a build root."""

from dataclasses import replace
from pathlib import PurePath

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Supplier
from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.resolve.graph import Graph
from rocforge.resolve.offer import Offer
from rocforge.resolve.request import Request
from rocforge.roots.root import Repository, ensure_root
from rocforge.settings import Settings
from rocforge.suppliers.amd_repository import amd_repositories
from rocforge.suppliers.base import NoRocmError, RocmInstall, release_of, require_release, root_spec
from rocforge.suppliers.detect import version_of


class AmdSupplier:
    name = Supplier.AMD

    def is_default(self, request: Request, catalog: Catalog) -> bool:
        return True

    def offer(self, request: Request, catalog: Catalog) -> Offer:
        release = release_of(self.name, request.rocm, catalog)
        system = request.system or catalog.systems[release.os]
        return Offer(
            release=release,
            rocm=release.version if request.rocm.patch is None else request.rocm,
            system=system,
            binaries=tuple(name for name in catalog.products if catalog.components[name].amd),
            is_available=bool(system.suite),
        )

    def provide(self, graph: Graph, settings: Settings, progress: Progress) -> RocmInstall:
        platform = graph.platform
        rocm_path = PurePath(f"/opt/rocm-{platform.rocm.full}")
        spec = root_spec(platform.system, packages_for(graph))
        links = graph.root.options["amd_links"].items()
        spec = replace(
            spec,
            repositories=_repositories(graph, platform.system.amd_suite or spec.suite, settings),
            links=tuple((str(rocm_path / link), str(rocm_path / target)) for link, target in links),
        )
        root = ensure_root(spec, settings, progress)
        require_release(platform, version_of(rocm_path, root.path))
        return RocmInstall(rocm_path, root)


def packages_for(graph: Graph) -> list[str]:
    """Name the packages that apt is asked for."""
    own = [name for node in graph.repackaged for name in node.component.amd]
    return [*own, *graph.listed("root_packages")]


def _repositories(graph: Graph, suite: str, settings: Settings) -> tuple[Repository, ...]:
    rocm, options = graph.platform.rocm, graph.root.options
    folder = rocm.full if rocm.patch else rocm.release
    numbered = options["amdgpu_repository"]
    try:
        return amd_repositories(
            rocm=folder,
            graphics=f"amdgpu/{numbered}" if numbered else f"{options['amd_graphics']}/{folder}",
            suite=options["amd_rocm_suite"] or suite,
            graphics_suite=suite,
            settings=settings,
        )
    except MachineError as error:
        raise NoRocmError(error.cause) from error
