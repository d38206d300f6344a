"""What a package is called: its name, its build string, its build number and what is hashed.

No other module writes or parses any of these. A build string looks like
rocm64_gfx90a_py312_quick_h1a2b3c4d_300. Its hash says what a build is, and its number says which
of two builds the solver takes. docs/packages.md explains both to users.

The doctor's package holds this module, so it may import nothing but the standard library.
"""

import ast
import functools
import hashlib
import io
import json
import re
import tokenize
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.catalog.variants import CxxAbi, Profile
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError

if TYPE_CHECKING:
    from rocforge.catalog.model import ProductEntry
    from rocforge.resolve.graph import Node, RocmStack

Targets = Collection[GpuTarget]

# Package names, and specs that match them. A product's names are in its entry of the catalog.

RELEASE_MUTEX = "rocforge-release"
"""Keeps an environment to one release (its version) from one supplier (its build string)."""
GPU_MUTEX = "rocm-gfx"
"""Keeps an environment to one set of GPUs (its build string)."""
# Version 1 also ruled out every PyTorch but ours, even beside MAGMA alone.
GPU_MUTEX_VERSION = "2"
ARCH_PACKAGE = "__amdgpu_arch"
"""The virtual package in which conda's clients report the machine's GPU."""
COMPAT_PACKAGE = "rocforge-glibc-compat"
DOCTOR_PACKAGE = "rocforge-doctor"
TOOL_PACKAGE = "rocforge-repack"

_PROCESSOR = r"gfx[1-9][0-9]{1,2}[0-9a-f]"
_SELECTOR = re.compile(rf"rocm-({_PROCESSOR})")
_WITH_RELEASE = re.compile(r"(.+)-rocm(\d{1,3})\.(\d{1,3})", re.ASCII)


def library_package(component: str) -> str:
    return f"rocforge-{component}"


def product_package(product: "ProductEntry", rocm: RocmVersion) -> str:
    return product.package.format(release=rocm.release)


def selector_package(processor: str) -> str:
    """The empty package that a user installs to choose a GPU."""
    return f"rocm-{processor}"


def selected_gpu(package: str) -> str | None:
    """The processor that a package chooses, if it is a selector."""
    match = _SELECTOR.fullmatch(package)
    return match[1] if match else None


def without_release(package: str) -> str:
    """`magma` for magma-rocm6.4. A name without a release stays as it is."""
    match = _WITH_RELEASE.fullmatch(package)
    return match[1] if match else package


def release_in(package: str) -> RocmVersion | None:
    match = _WITH_RELEASE.fullmatch(package)
    return RocmVersion(int(match[2]), int(match[3])) if match else None


def is_base_package(package: str) -> bool:
    """Whether this is a ROCm library, a mutex or a selector, which products stand on."""
    return package.startswith((library_package(""), GPU_MUTEX))


def release_mutex_spec(stack: "RocmStack") -> str:
    return f"{RELEASE_MUTEX} {stack.rocm.release} {stack.supplier}"


def gpu_mutex_spec(targets: Targets) -> str:
    return f"{GPU_MUTEX} {GPU_MUTEX_VERSION} {set_label(targets)}"


def arch_spec(gpu: GpuTarget) -> str:
    """Holds only on a machine whose client reports this GPU."""
    return f"{ARCH_PACKAGE} =={gpu.dotted_version}"


def any_build_spec(package: str, version: str, rocm: RocmVersion) -> str:
    """Matches any build for the release. The mutexes choose among them."""
    return f"{package} {version} {_tag(rocm)}_*"


def any_set_spec(package: str, version: str, build: str) -> str:
    """Matches this very build of a package with GPU code, for whichever set of GPUs."""
    parsed = BuildString.parse(build)
    assert parsed, build
    return f"{package} {version} {parsed.variant.rocm}_*_h{parsed.hash}_*"


def _tag(rocm: RocmVersion) -> str:
    return f"rocm{rocm.major}{rocm.minor}"


# Build strings.

LONGEST_BUILD_STRING = 64
"""The limit that conda's specification (CEP 26) sets."""

_MOST_TARGETS_NAMED, _LONGEST_LABEL = 3, 26
_LONGEST_ENDING = len("_h1a2b3c4d_99999999")
_BUILD_STRING = re.compile(
    r"(?P<rocm>rocm\d+)(?:_(?P<gpus>(?:gfx|multi)[\w.]+?))?(?:_py(?P<python>3\d+))?"
    r"(?P<pre_cxx11>_precxx11)?(?P<quick>_quick)?_h(?P<hash>[0-9a-f]{8})_(?P<number>\d{1,12})",
    re.ASCII,
)
# A channel may hold anyone's packages, so these ask only for conda-build's conventions.
_ANY_HASH = re.compile(r"(^|_)h[0-9a-f]{7,}(_\d+)?$")
_QUICK_OR_NUMBER = re.compile(r"_quick(?=_|$)|(^|_)\d+$")


@dataclass(frozen=True)
class Variant:
    """The part of a build string that is known before anything is measured."""

    rocm: str
    """The release's tag, like rocm64."""
    gpus: str | None = None
    """The label of the set of GPUs, if the package holds GPU code."""
    python: str | None = None
    cxx_abi: CxxAbi = CxxAbi.CXX11
    profile: Profile = Profile.RELEASE

    @classmethod
    def of(cls, node: "Node", targets: Targets | None, python: str | None = None) -> Self:
        gpus = set_label(targets) if targets else None
        variant = cls(_tag(node.stack.rocm), gpus, python, node.cxx_abi, node.profile)
        if targets and len(str(variant)) + _LONGEST_ENDING > LONGEST_BUILD_STRING:
            return replace(variant, gpus=hashed_set_label(targets))
        return variant

    def __str__(self) -> str:
        words = [
            self.rocm,
            self.gpus,
            self.python and f"py{self.python.replace('.', '')}",
            "precxx11" if self.cxx_abi is CxxAbi.PRE_CXX11 else None,
            "quick" if self.profile is Profile.QUICK else None,
        ]
        return "_".join(filter(None, words))


@dataclass(frozen=True)
class BuildString:
    variant: Variant
    hash: str
    number: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for a mutex, a selector or another channel's package, which have no such string."""
        match = _BUILD_STRING.fullmatch(text)
        if not match:
            return None
        variant = Variant(
            rocm=match["rocm"],
            gpus=match["gpus"],
            python=match["python"] and f"3.{match['python'][1:]}",
            cxx_abi=CxxAbi.PRE_CXX11 if match["pre_cxx11"] else CxxAbi.CXX11,
            profile=Profile.QUICK if match["quick"] else Profile.RELEASE,
        )
        return cls(variant, match["hash"], int(match["number"]))

    def __str__(self) -> str:
        return f"{self.variant}_h{self.hash}_{self.number}"


def selector_build(gpu: GpuTarget, targets: Targets) -> str:
    """The set's label, or one like as_gfx1030 for a GPU that runs another's code in that set."""
    has_own_code = any(target.processor == gpu.processor for target in targets)
    return set_label(targets) if has_own_code else f"as_{set_label(targets)}"


def is_borrowed(selector_build: str) -> bool:
    """Whether this build of a selector makes its GPU run another's code."""
    return selector_build.startswith("as_")


def set_label(targets: Targets) -> str:
    """Name a set of targets briefly enough for a build string, and differently from any other."""
    labels = [target.label for target in sorted_targets(targets)]
    joined = "_".join(labels)
    if len(labels) <= _MOST_TARGETS_NAMED and len(joined) <= _LONGEST_LABEL:
        return joined
    return hashed_set_label(targets)


def processors_named_in(text: str) -> set[str]:
    """Those in a set's label or a kernel file's name. A hashed label names none."""
    return set(re.findall(_PROCESSOR, text))


def hashed_set_label(targets: Targets) -> str:
    labels = [target.label for target in sorted_targets(targets)]
    return f"multi{len(labels)}x{hashlib.sha256('_'.join(labels).encode()).hexdigest()[:6]}"


def metapackage_build(
    rocm: RocmVersion, number: int, gpu: GpuTarget | None = None, targets: Targets = ()
) -> str:
    """The build string of a product's metapackage: for any machine, or for `gpu` in a set."""
    if not gpu:
        label = "any"
    elif is_borrowed(borrowed := selector_build(gpu, targets)):
        label = f"{gpu}_{borrowed}"
    elif further_gpus(targets):
        label = f"{gpu}_in_{set_label(targets)}"
    else:
        label = set_label(targets)
    return f"{_tag(rocm)}_{label}_{number}"


def shared_build(files: Mapping[str, bytes], number: int) -> str:
    """The build string of a package that serves every release, and is made from `files` alone."""
    return f"h{_hash(_file_hashes(files))}_{number}"


def is_for_a_release(build: str) -> bool:
    """Whether this is the build string of a library, a product or a metapackage of ours."""
    return re.match(r"rocm\d+(_|$)", build) is not None


def is_tie(build: str, other: str) -> bool:
    """Whether two builds of one version differ in their hash alone, which no solver ranks."""
    first, second = BuildString.parse(build), BuildString.parse(other)
    return bool(first and second and first != second and replace(first, hash=second.hash) == second)


def has_hash(build: str) -> bool:
    return _ANY_HASH.search(build) is not None


def says_quick(build: str) -> bool:
    return "quick" in build.split("_")


def purpose_of(build: str) -> str:
    """Strip the hash, the profile and the number from any package's build string."""
    return _QUICK_OR_NUMBER.sub("", _ANY_HASH.sub("", build))


def with_number(build: str, number: str) -> str:
    """Replace the number at the end of a build string."""
    return f"{build.rpartition('_')[0]}_{number}"


# Build numbers. These are what each thing adds, from the most significant to the least.

_FOR_EACH_FURTHER_GPU = 1_000_000
_FOR_THE_RELEASE_PROFILE = 100_000
_FOR_EACH_REVISION = 100
MOST_USER_BUILD_NUMBER = _FOR_EACH_REVISION - 1
_MOST_REVISIONS = _FOR_THE_RELEASE_PROFILE // _FOR_EACH_REVISION - 1
# A product's package without GPU code serves every GPU. It must outrank the builds of an earlier
# rocforge, in which a package of that name may have been made for each set.
_EVERY_FURTHER_GPU = 99


def build_number(node: "Node", targets: Targets | None, tool_revision: int) -> int:
    """A build for more GPUs outranks one for fewer, so that an update never takes a GPU away."""
    revision = node.revision + tool_revision
    if revision > _MOST_REVISIONS:
        raise InputError(
            f"The revisions of {node.name} add up to {revision}, and a build number has room for "
            f"{_MOST_REVISIONS}.",
            "Lower `revision` in your rules file.",
        )
    width = further_gpus(targets or ())
    if node.product and not targets:
        width = _EVERY_FURTHER_GPU
    number = _FOR_EACH_FURTHER_GPU * width + _FOR_EACH_REVISION * revision + node.build_number
    if node.product and node.profile is Profile.RELEASE:
        number += _FOR_THE_RELEASE_PROFILE
    return number


def rank_among_fixes(number: int) -> int:
    """A build number without its width, which compares builds for different sets of GPUs."""
    return number % _FOR_EACH_FURTHER_GPU


def gpu_mutex_number(targets: Targets) -> int:
    """Left to itself, the solver takes the set with the most GPUs."""
    return 100 * further_gpus(targets)


def selector_number(gpu: GpuTarget, targets: Targets) -> int:
    """A GPU's own set is preferred to a wider one that was not pruned, and to its substitute's."""
    return 1 if {target.processor for target in targets} == {gpu.processor} else 0


def metapackage_number(revision: int, gpu: GpuTarget | None = None, targets: Targets = ()) -> int:
    """A build for the machine's GPU is preferred to the one for any machine."""
    return 10 * revision + (1 + selector_number(gpu, targets) if gpu else 0)


def wheel_number(package_number: int, targets: Targets, profile: Profile) -> int:
    """The number in the build tag of an export, which may have fewer GPUs than its package.

    pip knows no tracked features, so a quick build's width must not lift it above a release build.
    """
    weight = _FOR_EACH_FURTHER_GPU if profile is Profile.RELEASE else 1
    return rank_among_fixes(package_number) + weight * further_gpus(targets)


def further_gpus(targets: Targets) -> int:
    """How many processors the set has beyond its first."""
    return max(len({target.processor for target in targets}) - 1, 0)


# What is hashed.


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """All that the hash in a build string covers. A package's provenance is made from it.

    The package's GPUs and its number stand beside the hash, so its builds for all sets share one.
    rocforge's version, the builder and the request's other GPUs do not change what is installed,
    and are only in the report.
    """

    component: str
    rocm: str
    supplier: str
    lock: str | None
    os: str
    python: str | None
    profile: Profile
    pruned: bool
    rules: Sequence[str]
    """The names of the rules that applied. What they set is in `recipe`."""
    tool: int
    """TOOL_VERSION, which stands for the code of the repackaging tool."""
    archive: int
    """ARCHIVE_FORMAT, which stands for the code that writes the archive."""
    inputs: str | None
    """`Node.inputs`, which a channel's index has for `matrix` to compare."""
    below: str
    """A hash of what the packages under this one are made from."""
    glibc_below: str
    stand_in: str | None = None

    # A repackaged component has the first of these, and a compiled one the others.
    supplied: Mapping[str, Any] | None = None
    source: Mapping[str, Any] | None = None
    patches: Mapping[str, str] | None = None
    compiler: Mapping[str, str] | None = None
    built_against: Mapping[str, Any] | None = None

    recipe: Mapping[str, bytes] = field(default_factory=dict)
    """The recipe's files, as for no particular GPU. Comments in their code do not count."""

    @property
    def hash(self) -> str:
        return _hash(vars(self) | {"recipe": _file_hashes(self.recipe)})


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(_significant(name, files[name])).hexdigest() for name in files}


def _significant(name: str, content: bytes) -> bytes:
    """The part of a recipe's file that can change the package."""
    # The package holds the files in extra/ as they are, and a patch's name ends as the user likes.
    if name.startswith(("extra/", "patches/")):
        return content
    if name.endswith(".py"):
        return _python_code(content)
    if name.endswith((".sh", ".cmake", ".yaml")):
        # The space keeps a shebang, and an #include in a here-document.
        return re.sub(rb"(?m)^[ \t]*(#( .*)?)?\n", b"", content)
    if name.endswith((".c", ".h")):
        return re.sub(rb"(?ms)^[ \t]*(//[^\n]*|/\*((?!\*/).)*\*/)?[ \t]*\n", b"", content)
    return content


@functools.cache
def _python_code(content: bytes) -> bytes:
    """The lines without comments and docstrings. An AST would differ between Python's versions."""
    lines = io.StringIO(content.decode()).readlines()
    for token in tokenize.tokenize(io.BytesIO(content).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column]
    for node in ast.walk(ast.parse(content)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            # Only the `...` goes from `def f(): ...`.
            lines[node.lineno - 1] = lines[node.lineno - 1][: node.col_offset]
            for row in range(node.lineno, node.end_lineno or node.lineno):
                lines[row] = ""
    return "\n".join(line.rstrip() for line in lines if line.strip()).encode()
