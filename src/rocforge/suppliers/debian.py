"""The `debian` supplier: Debian's ROCm packages, unpacked into a build root."""

import re
from pathlib import PurePath

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Supplier
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.resolve.graph import Graph
from rocforge.resolve.offer import Offer
from rocforge.resolve.request import Request
from rocforge.roots.apt import available_versions
from rocforge.roots.root import cached_root, ensure_root
from rocforge.settings import Settings
from rocforge.suppliers.base import RocmInstall, release_of, require_release, root_spec
from rocforge.suppliers.detect import version_of

_ROCM_PATH = PurePath("/usr")
_HIP = "libamdhip64-dev"


class DebianSupplier:
    name = Supplier.DEBIAN

    def is_default(self, request: Request, catalog: Catalog) -> bool:
        release = catalog.release(request.rocm, self.name)
        if not release or not release.preferred:
            return False
        return request.system is None or request.system.name == release.os

    def offer(self, request: Request, catalog: Catalog) -> Offer:
        release = release_of(self.name, request.rocm, catalog)
        rocm = release.version
        if request.system and request.system.name != release.os:
            raise InputError(f"Debian's ROCm {rocm.release} is on {release.os}.", "Leave out --os.")
        if request.rocm.patch is not None and request.rocm.full != rocm.full:
            raise InputError(
                f"Debian has ROCm {rocm}, not {request.rocm}.",
                f"Ask for {rocm.release}, or use the amd supplier.",
            )
        return Offer(release, rocm, catalog.systems[release.os], release.binaries)

    def provide(self, graph: Graph, settings: Settings, progress: Progress) -> RocmInstall:
        platform = graph.platform
        packages = [name for node in graph.repackaged for name in node.component.debian]
        spec = root_spec(platform.system, [*packages, *graph.listed("root_packages")])
        if not cached_root(spec, settings):
            # sid moves on, which is better learnt before downloading gigabytes than after.
            offered = available_versions(spec, [_HIP], settings).get(_HIP, "")
            number = re.search(r"\d+\.\d+", offered)
            require_release(platform, RocmVersion.parse(number[0]) if number else None)
        root = ensure_root(spec, settings, progress)
        require_release(platform, version_of(_ROCM_PATH, root.path))
        return RocmInstall(_ROCM_PATH, root, has_own_versions=True)
