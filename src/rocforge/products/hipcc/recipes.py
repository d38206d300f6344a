"""The HIP compiler's recipe, which also gives ROCm's libraries their CMake files."""

from dataclasses import replace

from rocforge.recipe.context import RecipeContext
from rocforge.recipe.glibc_compat import COMPAT_SPEC
from rocforge.recipe.recipe import Recipe
from rocforge.recipe.spec import data_files, our_requirements, repackaged
from rocforge.recipe.templates import render_template
from rocforge.resolve.graph import Node
from rocforge.resources import DATA

COMPILERS = "lib/rocforge/hipcc/bin"
"""The folder of clang and its tools, in the prefix."""

_FOLDER = "recipes/hipcc"
# GCC brings the C and C++ libraries' headers, and torch.utils.cpp_extension runs it and Ninja.
_RUN = ("gxx", "ninja", "libgcc", "libstdcxx", "libzlib >=1.2.13,<2", "zstd >=1.5,<1.6")
# ROCm's CMake packages, each with its target's namespace.
_LINKED = {
    **dict.fromkeys(("hipfft", "hiprand"), "hip"),
    **dict.fromkeys(("hipblas", "hipblaslt", "hipsolver", "hipsparse", "rccl"), "roc"),
    **dict.fromkeys(("rocblas", "rocfft", "rocrand", "rocsolver", "rocsparse"), "roc"),
}
_HEADERS_ONLY = {"hipcub": "hip", "rocprim": "roc", "rocthrust": "roc"}
_TESTS = ("hipcc --version", f'"$PREFIX/{COMPILERS}/clang++" -v')


def recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    (spec,) = repackaged(node, _cmake_packages(node))
    scripts = data_files(*(f"{_FOLDER}/{name}" for name in ("adapt.py", "clang.cfg", "wrapper.sh")))
    # clang links the LLVM in this very build of comgr.
    comgr = next(dep for dep in node.all_deps if dep.name == "comgr")
    llvm = context.recipe(*repackaged(comgr)).spec
    run = [*node.info.requirements, *_RUN, llvm, *our_requirements(node, None)]
    platform = node.platform
    # The inventory sees only headers here, and so cannot tell that the programs need this.
    if platform.may_use_glibc_compat(platform.system.glibc) and not node.info.uses_glibc_compat:
        run.append(COMPAT_SPEC)
    return [context.recipe(replace(spec, files={**spec.files, **scripts}, run=run, tests=_TESTS))]


def _cmake_packages(node: Node) -> dict[str, bytes]:
    """ROCm's own files name the supplier's folders, and programs that are not packaged."""
    configs = {
        name: render_template(
            f"{_FOLDER}/cmake/library-config.cmake.j2",
            name=name,
            target=f"{namespace}::{name}",
            package=f"rocforge-{name}",
            is_linked=name in _LINKED,
        )
        for name, namespace in (_LINKED | _HEADERS_ONLY).items()
    }
    for name in ("hip", "hip-lang"):
        configs[name] = (DATA / _FOLDER / f"cmake/{name}-config.cmake").read_bytes()
    version = render_template("recipes/common/config-version.cmake.j2", version=node.version)
    return {
        "lib/cmake/hip/hip-config-version.cmake": version,
        **{f"lib/cmake/{name}/{name}-config.cmake": text for name, text in configs.items()},
    }
