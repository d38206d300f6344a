"""What the user asked for, and the graph of frozen nodes that it resolves to."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import Version

from rocforge.catalog.cards import code_for
from rocforge.catalog.model import (
    Component,
    CxxAbi,
    Origin,
    ProductEntry,
    Profile,
    Rule,
    Source,
    Supplier,
    System,
)
from rocforge.catalog.options import Options
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.variants import DEFAULT_GLIBC
from rocforge.catalog.version import RocmVersion
from rocforge.resolve import identity

TargetSet = tuple[GpuTarget, ...]

DEFAULT_TARGET = GpuTarget("gfx90a")


@dataclass(frozen=True)
class GlibcFloor:
    """The oldest glibc that the packages should run on."""

    version: str | None = DEFAULT_GLIBC
    """None keeps what the supplier's libraries need."""
    is_required: bool = False
    """Whether a package that cannot reach it is an error, rather than a warning."""

    def __str__(self) -> str:
        return self.version or "supplier"


@dataclass(frozen=True)
class SiteRecipe:
    """A site's own conda recipe, as the entries that the catalog would have for a product."""

    product: ProductEntry
    component: Component
    source: Source
    """The recipe's folder, with a hash of its files and of every source that it names."""
    files: Mapping[str, bytes]
    places: tuple[Source | None, ...]
    """Where each of those sources is on this machine; None for one that conda-build fetches."""
    ours: Mapping[str, str]
    """The component that a requirement of each name stands for."""

    @property
    def folder(self) -> Path:
        return Path(str(self.source.path))


@dataclass(frozen=True)
class Request:
    """What the user asked for. None and empty values leave the choice to the catalog."""

    product: str
    rocm: RocmVersion
    targets: TargetSet = (DEFAULT_TARGET,)
    """Empty for all of the release's GPUs."""
    system: System | None = None
    supplier: Supplier | None = None
    origin: Origin | None = None
    profile: Profile = Profile.RELEASE
    pythons: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of products, by name."""
    prune: bool = True
    glibc: GlibcFloor = field(default_factory=GlibcFloor)

    # These apply to `product` alone, and not to the products under it.
    recipe: SiteRecipe | None = None
    source: Source | None = None
    patches: tuple[Path, ...] = ()
    build_number: int = 0
    cxx_abi: CxxAbi = CxxAbi.CXX11


@dataclass(frozen=True)
class RocmStack:
    """What all the nodes of a graph have in common."""

    rocm: RocmVersion
    supplier: Supplier
    system: System
    targets: TargetSet
    prune: bool
    glibc: GlibcFloor
    supplier_glibc: str
    """The glibc that the supplier's libraries are expected to need. A build measures it."""
    revision: int
    lock: str

    @property
    def expected_glibc(self) -> str:
        """The glibc that the packages will need. A floor is never raised."""
        return min(self.glibc.version or self.supplier_glibc, self.supplier_glibc, key=Version)

    def may_use_glibc_compat(self, linked_against: str) -> bool:
        """Whether lowering a file from that glibc may bind it to the compatibility library."""
        floor = Version(self.glibc.version or linked_against)
        return Version(DEFAULT_GLIBC) <= floor < Version(linked_against)

    @property
    def target_sets(self) -> list[TargetSet]:
        """All the targets together, then each processor alone."""
        processors = dict.fromkeys(target.processor for target in self.targets)
        if len(processors) == 1 or not self.prune:
            return [self.targets]
        alone = [tuple(t for t in self.targets if t.processor == name) for name in processors]
        return [self.targets, *alone]


@dataclass(frozen=True)
class ComponentInfo:
    """What a component's files link and hold: measured in a build, and otherwise assumed."""

    requirements: tuple[str, ...]
    """The packages from conda-forge, and the glibc floor."""
    external: tuple[str, ...]
    """Patterns of the sonames that other packages provide."""
    private: Mapping[str, str]
    """Patterns of the sonames that are vendored, each with the folders of its licence."""
    gpu_code: bool
    rules: tuple[str, ...]
    """The names of the rules that it was built by."""
    supplied: Mapping[str, Any] = field(default_factory=dict)
    """The supplier's packages or files, with their hashes."""
    uses_glibc_compat: bool = False
    """Whether its files link the compatibility library once their glibc floor is lowered."""
    unserved: TargetSet = ()
    """The GPUs for which a library that serves only some has no code."""
    glibc_obstacles: tuple[str, ...] = ()
    """A sentence for each file that cannot be lowered to the floor."""


@dataclass(frozen=True, eq=False)
class Node:
    """One component, which becomes a package for each set of GPUs and each Python."""

    component: Component
    stack: RocmStack
    version: str
    options: Options
    rules: tuple[Rule, ...]
    info: ComponentInfo
    deps: tuple["Node", ...]
    product: ProductEntry | None = None
    inputs: str = ""
    """For a product, a hash of all its inputs that are known without a ROCm at hand."""
    stand_in: str = ""
    """What the measured ROCm really is, if it only stands in for the release."""

    # A node without a source is repackaged, and has the defaults from here on.
    source: Source | None = None
    alternative: Source | None = None
    recipe: SiteRecipe | None = None
    is_custom: bool = False
    """Whether the user brought the source."""
    is_chosen: bool = False
    """Whether the user chose the version."""
    patches: tuple[Path, ...] = ()
    """The site's and the user's patches, which follow those of the source itself."""
    profile: Profile = Profile.RELEASE
    pythons: tuple[str, ...] = ()
    cxx_abi: CxxAbi = CxxAbi.CXX11
    build_number: int = 0
    compiler: Mapping[str, str] = field(default_factory=dict)
    """The compiler's version and hashes, once they have been measured."""

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def package(self) -> str:
        if not self.product:
            return identity.library_package(self.name)
        return identity.product_package(self.product, self.stack.rocm)

    @property
    def to_install(self) -> str:
        """What a user asks conda for. A name that holds the release needs no metapackage."""
        metapackage = self.product and self.product.install
        return (
            metapackage if metapackage and not identity.release_in(self.package) else self.package
        )

    @property
    def spec(self) -> str:
        """Matches any build of this component for the release. The mutexes choose among them."""
        return identity.any_build_spec(self.package, self.version, self.stack.rocm)

    @property
    def default_python(self) -> str:
        """The Python that the source is built for when the user names none."""
        return self.source.python[-1] if self.source and self.source.python else ""

    @property
    def gpu_code_megabytes(self) -> int:
        """How much GPU code compiling it gives for each target."""
        if not (self.product and self.source):
            return 0
        return self.options.gpu_code_megabytes or self.product.gpu_code_megabytes

    @property
    def origin(self) -> Origin:
        """BINARY if any product here or below is repackaged, which is what FROM=binary asks for."""
        products = (node for node in (*self.all_deps, self) if node.product)
        return Origin.SOURCE if all(node.source for node in products) else Origin.BINARY

    @property
    def revision(self) -> int:
        """Rises whenever this node, or anything under it, is revised."""
        products = (node.product for node in (*self.all_deps, self) if node.product)
        return self.stack.revision + sum(product.revision for product in products)

    @cached_property
    def all_deps(self) -> tuple["Node", ...]:
        """Everything under this node, each after what it needs."""
        below = {node.name: node for dep in self.deps for node in (*dep.all_deps, dep)}
        return tuple(below.values())

    def dep(self, name: str) -> "Node | None":
        return next((node for node in self.all_deps if node.name == name), None)


@dataclass(frozen=True)
class Graph:
    request: Request
    """What was asked for. A job on another machine must leave open what this leaves open."""
    root: Node
    libraries: Mapping[str, Node]
    """Every ROCm library in the catalog, since a real one may link more than was expected."""
    library_rules: tuple[Rule, ...]
    """Every rule that says where a linked library comes from, whether or not it applies."""
    supplier_reason: str = ""
    """Why the default supplier was passed over, if it was."""

    @property
    def stack(self) -> RocmStack:
        return self.root.stack

    @property
    def borrowed(self) -> dict[GpuTarget, GpuTarget]:
        """The GPUs that were asked for and run another's code, each with that other."""
        codes = {gpu: code_for(gpu, self.stack.targets) for gpu in self.request.targets}
        return {gpu: code for gpu, code in codes.items() if code and code != gpu}

    @property
    def supplier_is_default(self) -> bool:
        return not self.request.supplier and not self.supplier_reason

    @property
    def products(self) -> list[Node]:
        return [node for node in self if node.product]

    @property
    def repackaged(self) -> list[Node]:
        return [node for node in self if not node.source]

    @property
    def root_packages(self) -> list[str]:
        """What the products need in the build root, besides the components."""
        names = (name for node in self.products for name in node.options.root_packages)
        return list(dict.fromkeys(names))

    @property
    def dispensable(self) -> set[str]:
        return {name for node in self.products for name in node.options.dispensable}

    def __iter__(self) -> Iterator[Node]:
        """Each node comes after those that it needs."""
        return iter((*self.root.all_deps, self.root))

    def __getitem__(self, name: str) -> Node:
        return {node.name: node for node in self}[name]

    def map(self, change: Callable[[Node], Node]) -> "Graph":
        """A graph of what `change` makes of each node, which it gets with its changed deps."""
        changed: dict[str, Node] = {}
        for node in self:
            deps = tuple(changed[dep.name] for dep in node.deps)
            changed[node.name] = change(replace(node, deps=deps))
        return replace(self, root=changed[self.root.name])
