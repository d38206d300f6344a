"""The small packages beside every product: mutexes, selectors, metapackages and glibc-compat."""

import json
from collections.abc import Sequence
from dataclasses import replace

from rocforge.catalog.cards import OVERRIDE_VARIABLE, borrowers_of, code_for
from rocforge.catalog.targets import GpuTarget
from rocforge.elf.glibc import COMPAT_LIBRARY, dotted
from rocforge.recipe.provenance import own_notices
from rocforge.recipe.recipe import ARCHIVE_FORMAT, Recipe, folder_name, render_template
from rocforge.resolve import identity
from rocforge.resolve.graph import Node, RocmStack, TargetSet
from rocforge.resolve.identity import (
    COMPAT_PACKAGE,
    GPU_MUTEX,
    GPU_MUTEX_VERSION,
    RELEASE_MUTEX,
    set_label,
)
from rocforge.settings import DATA
from rocforge.system import conda
from rocforge.system.conda import OLD_GLIBC, OLD_TOOLCHAIN

COMPAT_VERSION = 1
"""Raise this whenever the library gains or mends a function. It must never lose one."""
COMPAT_SPEC = f"{COMPAT_PACKAGE} >={COMPAT_VERSION}"
_COMPAT_FOLDER = DATA / "recipes/glibc-compat"
_METAPACKAGE_REVISION = 2
"""Raise this whenever a product's metapackage changes, since a published file never does."""


def mutex_recipes(stack: RocmStack) -> list[Recipe]:
    recipes = [
        metapackage(
            RELEASE_MUTEX,
            stack.rocm.release,
            stack.supplier,
            summary="Keeps an environment to one ROCm release from one supplier",
        )
    ]
    for targets in stack.target_sets:
        label = set_label(targets)
        mutex = metapackage(
            GPU_MUTEX,
            GPU_MUTEX_VERSION,
            label,
            summary="Keeps an environment to one set of AMD GPUs",
            number=identity.gpu_mutex_number(targets),
            targets=targets,
            folder=folder_name(GPU_MUTEX, targets if targets != stack.targets else None),
        )
        recipes += [mutex, *(_selector(gpu, targets) for gpu in selectable_gpus(stack, targets))]
    return recipes


def product_metapackage(
    node: Node, title: str, gpu: GpuTarget | None = None, targets: TargetSet = ()
) -> Recipe:
    """The package that users ask for, such as pytorch-rocm. Its version is the ROCm release.

    With `gpu`, it installs only where the client sees that GPU, and then chooses the set `targets`.
    """
    name, rocm = node.product and node.product.install, node.stack.rocm
    assert name, f"the catalog names no metapackage for {node.name}"
    number = identity.metapackage_number(_METAPACKAGE_REVISION, gpu, targets)
    # The mutex does not need the GPU itself, or a login node could not choose another's set.
    choice = [identity.arch_spec(gpu), identity.gpu_mutex_spec(targets)] if gpu else []
    if gpu and code_for(gpu, targets) != gpu:
        choice.append(_selector(gpu, targets).spec)
    recipe = metapackage(
        name,
        rocm.release,
        identity.metapackage_build(rocm, number, gpu, targets),
        summary=f"{title} and the ROCm under it, for {gpu or 'AMD GPUs'}",
        number=number,
        # Any version, Python, profile and supplier will do, so every build makes this very file.
        run=[*choice, identity.any_build_spec(node.package, "*", rocm)],
        targets=targets or None,
        folder=f"{name}-{gpu}" if gpu else name,
    )
    return replace(recipe, required_gpu=gpu)


def metapackage(
    name: str,
    version: str,
    build: str,
    *,
    summary: str,
    number: int = 0,
    run: Sequence[str] = (),
    targets: TargetSet | None = None,
    folder: str | None = None,
) -> Recipe:
    """Its file is the same wherever it is built, so its name must say all that it holds."""
    meta = render_template(
        "recipes/common/metapackage.yaml.j2",
        name=name,
        version=version,
        build=build,
        number=number,
        run=run,
        summary=summary,
    )
    files = {"meta.yaml": meta}
    return Recipe(
        name, version, build, folder or name, files, targets=targets, has_environment=False
    )


def selectable_gpus(stack: RocmStack, targets: TargetSet) -> list[GpuTarget]:
    """The GPUs whose selectors choose this set, with those that run the code of one in it."""
    own = list(dict.fromkeys(GpuTarget(target.processor) for target in targets))
    if len(own) > 1 and len(stack.target_sets) > 1:
        return []
    return [*own, *(gpu for gpu in borrowers_of(stack.targets) if gpu.substitute in own)]


def _selector(gpu: GpuTarget, targets: TargetSet) -> Recipe:
    """`conda update --all` forgets a build string that was asked for, but not a package."""
    name, code = identity.selector_package(gpu.processor), code_for(gpu, targets)
    recipe = metapackage(
        name,
        GPU_MUTEX_VERSION,
        identity.selector_build(gpu, targets),
        summary=f"Chooses the ROCm packages for {gpu}",
        number=identity.selector_number(gpu, targets),
        run=[identity.gpu_mutex_spec(targets)],
        targets=targets,
    )
    if code is None or code == gpu:
        return recipe
    # Loading the code would not be enough: rocBLAS and rocPRIM choose kernels by the GPU's name.
    files = {
        "build.sh": b'install -D -m 644 -t "$PREFIX/etc/conda/env_vars.d" "$RECIPE_DIR"/*.json\n',
        f"{name}.json": json.dumps({OVERRIDE_VARIABLE: code.dotted_version}).encode() + b"\n",
    }
    return replace(recipe, files={**recipe.files, **files})


def compat_recipe(is_standalone: bool) -> Recipe:
    """The functions that an old glibc lacks. One build serves every ROCm release.

    A standalone recipe asks for its compiler. Otherwise the builder brings the locked one.
    """
    sources = [_COMPAT_FOLDER / "build.sh", *sorted(_COMPAT_FOLDER.glob("src/*"))]
    files = {str(path.relative_to(_COMPAT_FOLDER)): path.read_bytes() for path in sources}
    files |= own_notices(COMPAT_PACKAGE, str(COMPAT_VERSION))
    # A build by a refreshed compiler, or in a new archive format, must outrank the one before.
    number = conda.read_revision(conda.LOCK) + ARCHIVE_FORMAT

    def meta(build: str) -> bytes:
        return render_template(
            "recipes/glibc-compat/meta.yaml.j2",
            name=COMPAT_PACKAGE,
            version=COMPAT_VERSION,
            build=build,
            number=number,
            build_requirements=OLD_TOOLCHAIN if is_standalone else (),
            glibc=dotted(OLD_GLIBC),
            library=COMPAT_LIBRARY,
        )

    compiler = conda.read_lock(conda.LOCK)[conda.key_of(OLD_TOOLCHAIN)]
    tools = json.dumps([ARCHIVE_FORMAT, compiler], sort_keys=True).encode()
    build = identity.shared_build({**files, "meta.yaml": meta(""), "tools": tools}, number)
    return Recipe(
        COMPAT_PACKAGE,
        str(COMPAT_VERSION),
        build,
        folder=COMPAT_PACKAGE,
        files={**files, "meta.yaml": meta(build)},
        tools=() if is_standalone else OLD_TOOLCHAIN,
        has_environment=is_standalone,
    )
