"""The catalog: every release, product, source and rule. The TOML files explain each field."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field, structs
from packaging.specifiers import SpecifierSet

from rocforge.address import Address
from rocforge.catalog.cards import Card
from rocforge.catalog.options import Options, Table, merge, overwrite
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.variants import CxxAbi as CxxAbi
from rocforge.catalog.variants import Profile as Profile
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError

GlibcVersion = Annotated[str, Meta(pattern=r"^2\.[0-9]{1,3}\Z")]
Revision = Annotated[int, Meta(ge=0, le=899)]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$")]
Version = Annotated[str, Meta(pattern=r"^\d+(\.\w+)*\Z")]
Text = Annotated[str, Meta(min_length=1)]
Name = TypeVar("Name", bound=str)

_NUMBERS = re.compile(r"\d+(?:\.\d+)*")
_MOST_BOUNDS = 20


class VersionRange:
    """A range such as ">=6.0,<7". Each bound is compared as precisely as it is written.

    So "==5.4" holds 5.4.2, "<=6.2" holds 6.2.4, and ">=6.4.1" holds 6.4.3 but not 6.4.0.
    A pre-release or a nightly counts as the version that it leads to.
    """

    def __init__(self, text: str = "") -> None:
        self._text = text.strip()
        self._bounds = SpecifierSet(text)
        self._answers: dict[str, bool] = {}
        if len(self._bounds) > _MOST_BOUNDS:
            raise ValueError(f"a range may have at most {_MOST_BOUNDS} bounds")
        if not all(_NUMBERS.search(bound.version) for bound in self._bounds):
            raise ValueError(f"{text[:40]!r} is not a range of versions")

    def __contains__(self, version: str) -> bool:
        # Every rule is asked about the same few versions, for each package of each graph.
        if version not in self._answers:
            self._answers[version] = self._holds(version)
        return self._answers[version]

    def _holds(self, version: str) -> bool:
        numbers = [*_NUMBERS.findall(version)[0].split("."), "0", "0"]
        return all(
            ".".join(numbers[: max(2, bound.version.removesuffix(".*").count(".") + 1)]) in bound
            for bound in self._bounds
        )

    def __bool__(self) -> bool:
        """Whether the range leaves any version out."""
        return bool(self._bounds)

    @property
    def is_empty(self) -> bool:
        """Whether the bounds contradict each other, as in ">=6.4,<6.0"."""
        # The lowest version in a range is 0, a bound, or the next after a bound in one place.
        lowest = ["0"]
        for bound in self._bounds:
            numbers = [int(number) for number in _NUMBERS.findall(bound.version)[0].split(".")]
            numbers += [0] * (3 - len(numbers))
            following = ([*numbers[:place], numbers[place] + 1] for place in range(len(numbers)))
            lowest += (".".join(map(str, version)) for version in (numbers, *following))
        return not any(version in self for version in lowest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VersionRange) and self._bounds == other._bounds

    def __hash__(self) -> int:
        return hash(self._bounds)

    def __str__(self) -> str:
        return self._text


ANY_VERSION = VersionRange()


class Supplier(StrEnum):
    LOCAL = "local"
    DEBIAN = "debian"
    AMD = "amd"


class Origin(StrEnum):
    SOURCE = "source"
    BINARY = "binary"


class CatalogEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a catalog file. A key that it does not know is an error."""


class System(CatalogEntry, frozen=True):
    name: str
    family: str
    glibc: GlibcVersion
    distribution: Literal["debian", "ubuntu"] | None = None
    suite: str | None = None
    amd_suite: str | None = None


class Submodule(CatalogEntry, frozen=True):
    """A Debian source package that stands where a source has lost one of its git submodules."""

    suite: str
    package: str
    sha256: Sha256
    file: str = "*.orig.tar.*"


class Source(CatalogEntry, frozen=True):
    """One version of a product: where its code comes from, and what it works with."""

    version: Version
    url: str | None = None
    debian: Mapping[str, str] | None = None
    sha256: Sha256 | None = None
    git: str | None = None
    commit: str | None = None
    """In the catalog this is any git ref. Once the source has been fetched, it is a commit."""
    path: str | None = None
    pypi: str | None = None
    """A project whose source archive has the hash `sha256`, or whose `wheels` are repackaged."""
    wheels: Mapping[str, Sha256] = field(default_factory=dict)
    """The hash of that project's wheel for each Python."""
    submodules: Mapping[str, Submodule] = field(default_factory=dict)
    """What is unpacked into a Debian source before it is patched, by the folder that it fills."""
    patches: tuple[Path, ...] = ()
    alternative: str | None = None
    """The key of another copy of the same version, for when this one is out of reach."""
    rocm: VersionRange = ANY_VERSION
    python: tuple[Version, ...] = ()
    """The versions of Python that it supports. The last one is the default."""
    works_with: Mapping[str, VersionRange] = field(default_factory=dict)
    """The versions of other products that it can be built over."""
    reason: str = ""
    """Why `rocm` is as it is."""

    @property
    def is_remote(self) -> bool:
        return bool(self.url or self.debian or self.git or self.pypi)

    @property
    def address(self) -> Address | None:
        """Its `git` or `url`, in the form that shows no secret."""
        return Address(text) if (text := self.git or self.url) else None

    @property
    def additions(self) -> dict[str, Submodule]:
        """Its submodules, and Debian's packaging if that holds code, by the folder of each."""
        if not self.debian or "packaging_sha256" not in self.debian:
            return dict(self.submodules)
        suite, package, sha256 = (self.debian[k] for k in ("suite", "package", "packaging_sha256"))
        return {"debian": Submodule(suite, package, sha256, "*.debian.tar.*"), **self.submodules}

    @property
    def debian_files(self) -> dict[str, Mapping[str, str]]:
        """Where each of its files is in Debian's archive, by SHA-256."""
        if not self.debian:
            return {}
        added = {part.sha256: structs.asdict(part) for part in self.additions.values()}
        return {str(self.sha256): self.debian, **added}

    def __str__(self) -> str:
        if self.debian:
            return f"Debian's source package {self.debian['package']} ({self.debian['suite']})"
        if self.pypi:
            kind = "wheel" if self.wheels else "source archive"
            return f"PyPI's {kind} of {self.pypi} {self.version}"
        return f"{self.address}@{self.commit}" if self.git else str(self.address or self.path)


class Component(CatalogEntry, frozen=True):
    """A library or a product, as the files that its package holds."""

    name: str
    summary: str
    licence: str
    home: str = "https://rocm.docs.amd.com"
    libraries: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    data: Mapping[str, list[str]] = field(default_factory=dict)
    licences: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    gpu_code: bool = False
    conflicts: tuple[str, ...] = ()
    debian: tuple[str, ...] = ()
    amd: tuple[str, ...] = ()

    @property
    def soname_patterns(self) -> tuple[str, ...]:
        return tuple(f"{library}*" for library in (*self.libraries, *self.optional))


class ProductEntry(CatalogEntry, frozen=True):
    """Something that users ask to build. It has a component of the same name."""

    name: str
    package: str
    install: str | None = None
    """The metapackage that installs it for the newest release, if it has one."""
    parts: tuple[str, ...] = ()
    """The other packages that its build makes, which `package` requires."""
    revision: Revision = 0
    gpu_code_megabytes: int = 0
    per_python: bool = False
    nightlies: bool = False
    """Whether a source that the user brings is versioned X.Y.Z.devYYYYMMDD."""
    tested_with: tuple[str, ...] = ()
    """Packages from conda-forge that its smoke test needs, and its users may not."""
    own_tests_need: tuple[str, ...] | None = None
    """What `smoke --own-tests` installs, if the package holds its makers' tests."""
    import_name: str | None = None
    """What Python imports, if that is not the package's name."""
    version_file: str | None = None
    version_pattern: str = ""
    """Finds the three numbers of the product's version in `version_file`."""


class Release(CatalogEntry, frozen=True):
    """One release of ROCm, as some suppliers have it."""

    version: RocmVersion
    targets: tuple[GpuTarget, ...]
    os: str
    sources: Mapping[str, str]
    suppliers: tuple[Supplier, ...] = (Supplier.LOCAL, Supplier.AMD)
    preferred: bool = False
    """Whether these suppliers come before AMD's repository when the user names none."""
    glibc: GlibcVersion | None = None
    """The glibc that the supplier's libraries need, where that is older than the system's."""
    binaries: tuple[str, ...] = ()
    """The products that the supplier has built. One that has no source is always repackaged."""
    repackaged: tuple[str, ...] = ()
    """Those of `binaries` that are repackaged when the user gives no FROM."""
    versions: Mapping[str, Version] = field(default_factory=dict)
    tried: Mapping[str, str] = field(default_factory=dict)
    tried_for: Mapping[str, Mapping[Profile, str]] = field(default_factory=dict)
    """The GPUs that each product with GPU code was taken that far for, in each profile."""


class Rule(CatalogEntry, frozen=True):
    """A condition, what it changes in the options, and the reason."""

    name: Text
    reason: Text
    set: Table = field(default_factory=dict)
    """What is added to the options."""
    replace: Table = field(default_factory=dict)
    """What takes the place of an option's value, before `set` adds to it."""
    rocm: VersionRange = ANY_VERSION
    version: VersionRange = ANY_VERSION
    """The versions of `product` that the rule is for."""
    os: tuple[str, ...] = ()
    not_os: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    supplier: tuple[str, ...] = ()
    product: tuple[str, ...] = ()

    def applies(
        self, rocm: RocmVersion, system: System, supplier: str, component: str, version: str
    ) -> bool:
        choices = (
            (system.name, self.os),
            (system.family, self.family),
            (supplier, self.supplier),
            (component, self.product),
        )
        return (
            rocm.full in self.rocm
            and version in self.version
            and system.name not in self.not_os
            and all(value in allowed for value, allowed in choices if allowed)
        )

    @property
    def changes(self) -> Table:
        """All that the rule says of the options, whether it adds or replaces."""
        changes: Table = merge(self.replace, self.set)
        return changes

    @property
    def condition(self) -> str:
        parts = {
            "ROCm": (str(self.rocm),) if self.rocm else (),
            "on": self.os,
            "except on": self.not_os,
            "family": self.family,
            "supplier": self.supplier,
            "for": self.product,
            "version": (str(self.version),) if self.version else (),
        }
        phrases = [f"{word} {' or '.join(values)}" for word, values in parts.items() if values]
        return ", ".join(phrases) or "always"


def apply_rules(defaults: Options, rules: Iterable[Rule]) -> Options:
    table = defaults.table
    for rule in rules:
        table = merge(overwrite(table, rule.replace), rule.set)
    return Options.of(table)


def needs_of(component: Component, options: Options, linked: Iterable[str] = ()) -> list[str]:
    """Name the components that a package depends on: those declared, and those in `linked`."""
    name = component.name
    needs = dict.fromkeys([*component.needs, *options.needs.get(name, ()), *linked])
    return [need for need in needs if need not in options.not_needed.get(name, ())]


@dataclass(frozen=True)
class Catalog:
    """Every release, product, source and rule that a request can draw on."""

    revision: int
    releases: tuple[Release, ...]
    """Oldest first. A release has a second entry if Debian supplies it too."""
    systems: Mapping[str, System]
    products: Mapping[str, ProductEntry]
    components: Mapping[str, Component]
    sources: Mapping[str, Mapping[str, Source]]
    cards: tuple[Card, ...]
    processors: frozenset[str]
    defaults: Table
    """The value of each option before any rule has set it."""
    rules: tuple[Rule, ...]
    option_owners: Mapping[str, str]
    """The product that reads an option, for those that a product's own file declares."""
    retired_options: Mapping[str, str]
    """Options that an earlier rocforge read, each with the reason why this one does not."""

    @cached_property
    def options(self) -> Options:
        return Options.of(self.defaults)

    @property
    def release_names(self) -> list[str]:
        return list(dict.fromkeys(release.version.release for release in self.releases))

    @cached_property
    def options_of_every_rule(self) -> Options:
        """The options if all rules applied at once: every folder and library that any names."""
        return self.options.extended(*(rule.changes for rule in self.rules))

    def rules_for(
        self, rocm: RocmVersion, system: System, supplier: str, component: str, version: str
    ) -> tuple[Rule, ...]:
        return tuple(r for r in self.rules if r.applies(rocm, system, supplier, component, version))

    def supplied_by(self, supplier: Supplier) -> list[Release]:
        return [release for release in self.releases if supplier in release.suppliers]

    def release(self, version: RocmVersion, supplier: Supplier) -> Release | None:
        return next((row for row in self.supplied_by(supplier) if row.version == version), None)

    def system(self, text: str) -> System:
        return self.systems[choose(text, self.systems, "system")]

    def product(self, text: str) -> ProductEntry:
        return self.products[choose(text, self.products, "product")]


def choose(text: str, names: Iterable[Name], kind: str) -> Name:
    """The one of `names` that a person means by `text`, whatever its case and separators."""
    by_spelling = {_letters(name): name for name in names}
    if _letters(text) not in by_spelling:
        raise InputError(
            f"{text[:40]!r} is not a known {kind}.",
            f"Choose from {', '.join(by_spelling.values())}.",
        )
    return by_spelling[_letters(text)]


def _letters(name: str) -> str:
    return re.sub(r"[\s._:-]", "", name.lower())
