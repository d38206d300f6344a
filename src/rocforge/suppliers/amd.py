"""The `amd` supplier: the packages of AMD's apt repository, unpacked into a build root."""

from pathlib import PurePath

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Supplier
from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.resolve.graph import Graph
from rocforge.resolve.offer import Offer
from rocforge.resolve.request import Request
from rocforge.roots.root import ensure_root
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
        platform, options = graph.platform, graph.root.options
        rocm, system = platform.rocm, platform.system
        packages = [name for node in graph.repackaged for name in node.component.amd]
        packages += graph.listed("root_packages")
        suite = system.amd_suite or root_spec(system, packages).suite
        folder = rocm.full if rocm.patch else rocm.release
        try:
            repositories = amd_repositories(
                rocm=folder,
                amdgpu=options["amdgpu_repository"] or folder,
                suite=options["amd_rocm_suite"] or suite,
                amdgpu_suite=suite,
                settings=settings,
            )
        except MachineError as error:
            raise NoRocmError(error.cause) from error
        root = ensure_root(root_spec(system, packages, *repositories), settings, progress)
        rocm_path = PurePath(f"/opt/rocm-{rocm.full}")
        require_release(platform, version_of(rocm_path, root.path))
        return RocmInstall(rocm_path, root)
