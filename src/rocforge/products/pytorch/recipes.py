"""PyTorch's recipes, and the checks that come before its compile.

One build gives libtorch-host, libtorch for each set of GPUs and pytorch for each Python. Users ask
for the metapackage pytorch-rocm.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from msgspec import Struct
from packaging.version import Version

from rocforge.catalog.model import CxxAbi, Profile
from rocforge.catalog.optional import optional_library
from rocforge.catalog.options import Scalar, Table
from rocforge.elf.glibc import minimum_versions
from rocforge.elf.linkage import read_elf
from rocforge.errors import MachineError
from rocforge.products.pytorch import checks, hipify
from rocforge.recipe.base_packages import product_metapackage, selectable_gpus
from rocforge.recipe.context import (
    GPU_PASSES,
    PackageSpec,
    RecipeContext,
    data_files,
    mutexes_of,
    our_requirements,
)
from rocforge.recipe.doctor import OLDEST_PYTHON
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Node, TargetSet
from rocforge.resolve.identity import DOCTOR_PACKAGE, any_build_spec, any_set_spec
from rocforge.settings import DATA, Settings
from rocforge.suppliers.base import RocmInstall
from rocforge.suppliers.measure import repack_spec_for
from rocforge.system.conda import can_solve

HOST_PACKAGE, GPU_PACKAGE = "libtorch-host", "libtorch"

_FOLDER = DATA / "recipes/pytorch"
_SCRIPTS = (
    "TorchConfig.cmake",
    "build.sh",
    "compute_node.py",
    "configure.sh",
    "configured.py",
    "jobs.sh",
    "launcher.sh",
    "package.py",
    "precompile.py",
    "prepare.sh",
    "rocprim.patch",
    "sensors.py",
    "served_gpus.py",
    "tune.cmake",
    "unbundle.sh",
)
_IMPORTS = 'python -c "import torch; assert torch.version.hip and torch.cuda.has_magma"'
_LINK_SCRIPTS = ("recipes/pytorch-rocm/post-link.sh", "recipes/pytorch-rocm/pre-unlink.sh")
_TOOLS = ("ccache", "cmake 3.*", "ninja")

# Read by configure.sh and launcher.sh. The flags come last on each compiler's command line.
_PROFILES: Mapping[Profile, Table] = {
    Profile.RELEASE: {"torch_settings": {"JOB_MEGABYTES": "4000"}},
    Profile.QUICK: {
        "torch_settings": {
            "JOB_MEGABYTES": "2500",
            # Unoptimised code gets libstdc++'s assertions, on which some kernels trap.
            "LAST_FLAGS": "-O0 -D_GLIBCXX_NO_ASSERTIONS",
        },
        "torch_left_out": {"optimisation": {"off": [], "reason": "This is the quick profile."}},
    },
}
_RCCL = ("USE_NCCL", "USE_RCCL")
_WITH_RCCL = {"torch_settings": dict.fromkeys((*_RCCL, "USE_SYSTEM_NCCL"), "1")}
_WITHOUT_RCCL = {
    "torch_left_out": {
        "torch.distributed's nccl back end": {
            "off": list(_RCCL),
            "reason": "This ROCm has no RCCL. The gloo back end works without it.",
        }
    }
}


class LeftOut(Struct, frozen=True):
    """A feature that is switched off: its variables, and the reason that the package records."""

    off: tuple[str, ...]
    reason: str


class TorchOptions(Struct, frozen=True, rename="torch_{}".format):
    """recipes/pytorch/pytorch.toml explains them."""

    links: tuple[str, ...]
    builds_with: tuple[str, ...]
    imports: tuple[str, ...]
    numpy: str
    headers: tuple[str, ...]
    settings: Mapping[str, Scalar]
    left_out: Mapping[str, LeftOut]
    unbundled: Table

    @classmethod
    def of(cls, node: Node) -> Self:
        """The node's options, with what follows from its source, its ROCm and its profile."""
        changes: list[Table] = []
        if node.source and node.source.debian:
            changes += [node.options.read(cls).unbundled, {"torch_settings": {"UNBUNDLE": "1"}}]
        changes.append(_WITH_RCCL if node.dep("rccl") else _WITHOUT_RCCL)
        if CxxAbi.PRE_CXX11 in node.options.cxx_abis:
            abi = str(int(node.cxx_abi is CxxAbi.CXX11))
            changes.append({"torch_settings": {"_GLIBCXX_USE_CXX11_ABI": abi}})
        return node.options.extended(*changes, _PROFILES[node.profile]).read(cls)

    @property
    def variables(self) -> dict[str, str]:
        """The environment of PyTorch's setup.py."""
        off = {name: "0" for feature in self.left_out.values() for name in feature.off}
        return {name: str(value) for name, value in sorted({**off, **self.settings}.items())}

    @property
    def omissions(self) -> dict[str, str]:
        return {name: feature.reason for name, feature in self.left_out.items()}

    def host(self, python: str) -> list[str]:
        """From conda-forge. BLAS and LAPACK go by bare names, to which the pins apply."""
        links = [spec.split()[0] if spec.startswith("lib") else spec for spec in self.links]
        by_name = {spec.split()[0]: spec for spec in (self.numpy, *self.imports, *self.builds_with)}
        return [f"python {python}.*", *links, *sorted(by_name.values())]

    def run(self, python: str) -> list[str]:
        # What was built with NumPy 2 also runs with NumPy 1.
        numpy = self.numpy.replace(">=2,", "")
        return [*python_requirements(python), numpy, *sorted(self.imports)]


def python_requirements(python: str) -> list[str]:
    suffix = "m" if python == "3.7" else ""
    return [f"python {python}.*", f"python_abi {python}.* *_cp{python.replace('.', '')}{suffix}"]


def make_recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    torch, rocm = TorchOptions.of(node), node.stack.rocm
    libtorchs = [
        context.recipe(_libtorch(node, torch, targets)) for targets in node.stack.target_sets
    ]
    # The three must come from one build. libtorch cannot name its host's hash as well, since each
    # hash covers the package's requirements.
    same_libtorch = any_set_spec(GPU_PACKAGE, node.version, libtorchs[0].build)
    host = context.recipe(
        replace(
            _part(node, torch, None),
            name=HOST_PACKAGE,
            run=[*node.info.requirements, *torch.links, *our_requirements(node, None)],
            tests=['test -f "$PREFIX/lib/libtorch_cpu.so"'],
            values={
                "constraints": [same_libtorch, any_build_spec(node.package, node.version, rocm)]
            },
        )
    )
    below = [f"{host.name} {host.version} {host.build}", same_libtorch, *mutexes_of(node, None)]
    bindings = [context.recipe(_pytorch(node, torch, python, below)) for python in node.pythons]
    return [host, *libtorchs, *bindings, *_metapackages(node)]


def _libtorch(node: Node, torch: TorchOptions, targets: TargetSet) -> PackageSpec:
    host = any_build_spec(HOST_PACKAGE, node.version, node.stack.rocm)
    return replace(
        _part(node, torch, targets),
        name=GPU_PACKAGE,
        run=[*node.info.requirements, *torch.links, host, *our_requirements(node, targets)],
    )


def _pytorch(node: Node, torch: TorchOptions, python: str, below: list[str]) -> PackageSpec:
    spec = _part(node, torch, None, python)
    # A compute node may have no network to install it from when it is needed.
    doctor = [DOCTOR_PACKAGE] if Version(python) >= Version(OLDEST_PYTHON) else []
    return replace(
        spec,
        environment={**spec.environment, "OWN_TESTS": ",".join(checks.SHIPPED)},
        run=[*node.info.requirements, *torch.run(python), *below, *doctor],
        tests=[_IMPORTS],
    )


def _part(
    node: Node, torch: TorchOptions, targets: TargetSet | None, python: str | None = None
) -> PackageSpec:
    """What the three packages have in common: each is a part of the same build."""
    gpus = {"GPU_TARGETS": ",".join(map(str, targets or node.stack.targets))}
    # ROCm itself is compiled against where it lies, in ROCM_PATH. That has no MAGMA, and no MIOpen
    # if we compile ours.
    ours = [dep.spec for dep in node.deps if dep.name == "magma" or dep.source]
    left_out = torch.omissions | _lacking(node, targets or ())
    return PackageSpec(
        node,
        targets,
        _files(node),
        template="recipes/pytorch/meta.yaml.j2",
        python=python,
        environment=torch.variables | (gpus if targets else {}),
        # A part without GPU code is the same for any GPUs. ccache has the objects for these.
        build_variables={} if targets else gpus,
        # One libtorch serves every Python, so it never follows those that were asked for.
        host=[*torch.host(python or node.default_python), *ours, *mutexes_of(node, targets)],
        provenance={"left_out": left_out, "cxx_abi": node.cxx_abi},
        values={"constraints": []},
    )


def _metapackages(node: Node) -> list[Recipe]:
    """One build for any machine, and a preferred one for each GPU that the client can recognise."""
    recipes = [product_metapackage(node, "PyTorch")]
    recipes += [
        product_metapackage(node, "PyTorch", gpu, targets)
        for targets in node.stack.target_sets
        for gpu in selectable_gpus(node.stack, targets)
    ]
    scripts = data_files(*_LINK_SCRIPTS)
    return [replace(recipe, files={**recipe.files, **scripts}) for recipe in recipes]


def _lacking(node: Node, targets: TargetSet) -> dict[str, str]:
    """Say what changes on each of the GPUs that one of ROCm's optional libraries does not serve."""
    return {
        f"{library.title} on {gpu}": f"It has no code for this GPU. {library.without_it}"
        for dep in node.deps
        if not dep.product and (library := optional_library(dep.name))
        for gpu in dep.info.unserved
        if gpu in targets
    }


def _files(node: Node) -> dict[str, bytes]:
    external = {*node.info.external, *node.options.from_conda}
    preludes = sorted(_FOLDER.glob("preludes/*.h"))
    return {
        **data_files(*(f"recipes/pytorch/{name}" for name in _SCRIPTS), *GPU_PASSES),
        **{str(path.relative_to(_FOLDER)): path.read_bytes() for path in preludes},
        "hipify.py": Path(hipify.__file__).read_bytes(),
        "repack.json": repack_spec_for(node, external, node.options.private).to_json().encode(),
    }


def preflight(node: Node, rocm: RocmInstall, settings: Settings) -> None:
    """Raise MachineError now for all that would stop the build after hours."""
    torch = TorchOptions.of(node)
    problems = [
        *_missing_headers(node, torch, rocm),
        *_missing_packages(node, torch, rocm, settings),
        *_missing_memory(torch),
    ]
    if problems:
        raise MachineError(
            "\n".join(["PyTorch cannot be built here:", *map("  {}".format, problems)])
        )


def _missing_headers(node: Node, torch: TorchOptions, rocm: RocmInstall) -> Iterator[str]:
    for name in torch.headers:
        if not any(rocm.tree.glob(node.options.include_dirs, name)):
            yield f"{rocm.rocm_path} has no {name} headers. Install ROCm's package of them."


def _missing_packages(
    node: Node, torch: TorchOptions, rocm: RocmInstall, settings: Settings
) -> Iterator[str]:
    runtime = _cxx_runtime(node, rocm)
    for python in node.pythons:
        interpreter, *specs = torch.host(python)
        specs += [*_TOOLS, *runtime]
        if can_solve([interpreter, *specs], settings):
            continue
        if not can_solve([interpreter], settings):
            yield f"conda-forge has no Python {python}. Choose another with PYTHON_VERSION."
            continue
        lacking = [spec for spec in specs if not can_solve([interpreter, spec], settings)]
        if too_new := [spec for spec in lacking if spec in runtime]:
            yield f"ROCm's compiler needs {too_new[0]}, which conda-forge lacks. Use an older GCC."
        if others := [spec for spec in lacking if spec not in runtime]:
            yield f"conda-forge lacks these for Python {python}: {'; '.join(others)}."
        if not lacking:
            yield f"These cannot be installed together for Python {python}: {'; '.join(specs)}."


def _cxx_runtime(node: Node, rocm: RocmInstall) -> list[str]:
    """What a program would require that used all of the compiler's C++ library."""
    for _, path in rocm.tree.glob(node.options.system_dirs, "libstdc++.so.6"):
        library = read_elf(path)
        user = replace(
            library,
            needed=("libstdc++.so.6",),
            version_needs={"libstdc++.so.6": tuple(library.version_definitions)},
        )
        return [minimum_versions([user])["libstdcxx"]]
    return []


def _missing_memory(torch: TorchOptions) -> Iterator[str]:
    one_job = int(torch.variables["JOB_MEGABYTES"])
    if (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6) < one_job:
        yield f"One compiler may take {one_job} MB of memory, and this machine has {memory} MB."
