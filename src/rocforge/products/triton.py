"""Triton, which is repackaged from its makers' wheel."""

from rocforge.products import companion
from rocforge.products.companion import Check
from rocforge.recipe.context import PackageSpec, RecipeContext, data_files
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Node

UNSERVED = ("gfx803", "gfx900", "gfx906")
"""The processors for which its compiler says "unsupported target"."""

# Triton links each kernel with lld and compiles a launcher for it with GCC, which torch.compile
# also needs for the CPU.
_RUN = ("gxx", "lld", "libgcc", "libstdcxx", "libzlib >=1.2.13,<2", "setuptools")

_ON_THE_CPU = (Check("torch.compile on the CPU", "compiled", tolerance=1e-5),)
_ON_OLD_GLIBC = (Check("Triton's interpreter", "interpreted", tolerance=0),)
_ON_A_GPU = (
    Check("Triton kernel", "kernel", ["^add_blocks"], 1e-6),
    Check("torch.compile", "compiled", ["^triton_(per|red)_fused", "^triton_poi_fused"], 1e-5),
    Check("flex_attention", "flex", ["^triton_tem_fused_0", "^triton_tem_fused_zeros"], 4e-3),
)
_CHECKS = companion.Checks(_ON_THE_CPU, _ON_OLD_GLIBC, _ON_A_GPU, UNSERVED)

run_checks = _CHECKS.run
run_checks_on_old_glibc = _CHECKS.run_on_old_glibc


def make_recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    return [context.recipe(_spec(node, python)) for python in node.pythons]


def _spec(node: Node, python: str) -> PackageSpec:
    return PackageSpec(
        node,
        targets=None,
        files=data_files("recipes/triton/build.sh", companion.FINISH),
        python=python,
        host=[f"python {python}.*", "pip"],
        run=[*companion.run_requirements(node, None, python), *_RUN],
        tests=[companion.import_test(node)],
    )
