"""Making the node of each component, for one request and one supplier's offer."""

from dataclasses import replace
from fnmatch import filter as matching
from pathlib import Path

from rocforge.catalog.catalog import Catalog
from rocforge.catalog.model import Origin, Source
from rocforge.catalog.rules import apply_rules, needs_of
from rocforge.errors import InputError
from rocforge.resolve.graph import ComponentInfo, Node, Platform
from rocforge.resolve.offer import Offer
from rocforge.resolve.request import Request
from rocforge.resolve.versions import choose_source, with_known_limits

_LINKED_BY_ALL = ("libgcc_s.so.1", "libstdc++.so.6")


class NodeMaker:
    """A node depends on what lies under it, and never on which product was asked for."""

    def __init__(self, request: Request, catalog: Catalog, offer: Offer, platform: Platform):
        self._request = request
        self._catalog = catalog
        self._offer = offer
        self._platform = platform
        self._made: dict[str, Node] = {}
        self._begun: set[str] = set()

    def node(self, name: str) -> Node:
        if name not in self._made:
            if name in self._begun:
                raise InputError(
                    f"The rules make {name} need itself, through what it links.",
                    "Correct their `links` and `needs`, or break the loop with `not_needed`.",
                )
            self._begun.add(name)
            is_product = name in self._catalog.products
            self._made[name] = self._product(name) if is_product else self._library(name)
        return self._made[name]

    def _library(self, name: str) -> Node:
        # AMD's libraries are versioned as their ROCm. Debian mixes releases, so its say which.
        return self._node(name, self._offer.release.versions.get(name, self._platform.rocm.full))

    def _product(self, name: str) -> Node:
        request, product = self._request, self._catalog.products[name]
        if name not in self._offer.release.sources:
            return self._without_source(name)
        is_root = name == request.product
        source = choose_source(name, request.versions.get(name), self._offer, self._catalog)
        if is_root and request.source:
            source = with_known_limits(request.source, name, self._offer, self._catalog)
        node = self._node(name, source.version, source if self._is_compiled(name) else None)
        node = replace(node, product=product, build_number=request.build_number * is_root)
        if not node.source:
            if node.options["patches"] or node.options["cmake_options"]:
                raise InputError(
                    f"A rule sets patches or CMake options for {name}, which would be repackaged.",
                    "Use FROM=source, or narrow the rule's conditions.",
                )
            return node
        site_patches = map(Path, node.options["patches"])
        return replace(
            node,
            alternative=self._catalog.sources[name].get(source.alternative or ""),
            is_custom=is_root and request.source is not None,
            is_chosen=name in request.versions,
            patches=(*site_patches, *(request.patches if is_root else ())),
            profile=node.profile if source.pypi else request.profile,
            pythons=(request.pythons or source.python[-1:]) if product.per_python else (),
            cxx_abi=request.cxx_abi if is_root else node.cxx_abi,
        )

    def _without_source(self, name: str) -> Node:
        request, is_root = self._request, name == self._request.product
        if name not in self._offer.release.binaries:
            raise InputError(
                f"{self._supplied} cannot build {name}.", "Use another supplier or release."
            )
        if name in request.versions or (is_root and (request.source or request.patches)):
            raise InputError(
                f"{name} is always repackaged, so it takes no source, patch or other version.",
                "Leave out --source, --patch and --with.",
            )
        return replace(
            self._library(name),
            product=self._catalog.products[name],
            build_number=request.build_number * is_root,
        )

    def _is_compiled(self, name: str) -> bool:
        """FROM=binary repackages every product that the supplier has, and compiles the rest."""
        request, is_root = self._request, name == self._request.product
        is_changed = name in request.versions or (is_root and (request.source or request.patches))
        if request.origin is Origin.SOURCE or self._catalog.products[name].per_python:
            return True
        if request.origin is None:
            return bool(is_changed) or name not in self._offer.release.repackaged
        if is_changed and (is_root or name in self._offer.binaries):
            raise InputError(
                f"A repackaged {name} takes no source, patch or other version.", "Use FROM=source."
            )
        if is_root and name not in self._offer.binaries:
            raise InputError(f"{self._supplied} has no {name} to repackage.", "Use FROM=source.")
        return name not in self._offer.binaries

    def _node(self, name: str, version: str, source: Source | None = None) -> Node:
        platform, component = self._platform, self._catalog.components[name]
        rules = tuple(
            rule
            for rule in self._catalog.rules
            if rule.applies(platform.rocm, platform.system, platform.supplier, name, version)
        )
        options = apply_rules(self._catalog.options, rules)
        links = [*_LINKED_BY_ALL, *(() if source else options["links"].get(name, ()))]
        deps = tuple(map(self.node, needs_of(component, options, self._owners(links))))

        from_conda = {so: options["from_conda"][so] for so in links if so in options["from_conda"]}
        # A library may link any other, but a product is linked only by those that need it.
        below = {node.name for dep in deps for node in (*dep.all_deps, dep)}
        others = [
            other
            for other in self._catalog.components.values()
            if other.name in below or other.name not in (name, *self._catalog.products)
        ]
        assumed = ComponentInfo(
            requirements=tuple(
                sorted({*from_conda.values(), f"__glibc >={platform.expected_glibc}"})
            ),
            external=(*from_conda, *(so for other in others for so in other.soname_patterns)),
            private=options["private"],
            gpu_code=component.gpu_code or name in options["with_gpu_code"],
            rules=tuple(rule.name for rule in rules),
            uses_glibc_compat=platform.may_use_glibc_compat(
                platform.system.glibc if source else platform.supplier_glibc
            ),
        )
        return Node(component, platform, version, options, rules, assumed, deps, source=source)

    def _owners(self, sonames: list[str]) -> list[str]:
        return [
            name
            for name, component in self._catalog.components.items()
            if any(matching(sonames, pattern) for pattern in component.soname_patterns)
        ]

    @property
    def _supplied(self) -> str:
        return f"ROCm {self._platform.rocm.release} from {self._platform.supplier}"
