"""flash-attn with its Triton kernels, and the package that lends them to PyTorch's attention."""

from collections.abc import Iterator
from dataclasses import replace

from rocforge.products import companion, triton
from rocforge.products.companion import Check
from rocforge.recipe.context import PackageSpec, RecipeContext, data_files
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Node
from rocforge.settings import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment

SDPA_PACKAGE = "flash-attn-sdpa"

_LEFT_OUT = {
    "sliding windows, soft caps and paged caches": "Its Triton kernels have none, so they raise.",
    "float8": "Triton 3.2 has it only for gfx942, and its interpreter cannot check it.",
}

_FLOAT16, _BFLOAT16 = 4e-3, 3e-2
_BOTH_PASSES = ("^attn_fwd", "^_bwd_kernel_dkdv_causal", "^_bwd_kernel_dq_causal")
_EVERY_KERNEL = (*_BOTH_PASSES, "_dkdv_noncausal", "_dq_noncausal", "^rotary_", "^_splitK_reduce")

_REFUSALS = Check("flash-attn's refusals", "refusals", tolerance=_FLOAT16)
_NUMBERS = (
    Check("flash-attn with one length", "dense", tolerance=_FLOAT16),
    Check("flash-attn with variable lengths", "packed", tolerance=_FLOAT16),
    Check("flash-attn with dropout", "dropout", tolerance=_FLOAT16),
    Check("flash-attn with a cache", "decoding", tolerance=_FLOAT16),
    _REFUSALS,
)
_CHECKS = companion.Checks(
    on_the_cpu=(*_NUMBERS, Check("flash-attn's small blocks", "small_blocks", tolerance=_FLOAT16)),
    on_old_glibc=(_REFUSALS,),
    on_a_gpu=(Check("flash-attn's kernels", "launches", _EVERY_KERNEL, _BFLOAT16), *_NUMBERS),
    unserved=triton.UNSERVED,
)

_ROUTES = (
    Check("SDPA through flash-attn", "sdpa_served", tolerance=_FLOAT16),
    Check("SDPA where flash-attn cannot serve", "sdpa_passed_on", tolerance=_FLOAT16),
)
_SDPA_CHECKS = companion.Checks(
    on_the_cpu=_ROUTES,
    on_old_glibc=(),
    on_a_gpu=(Check("SDPA's kernels", "sdpa_launches", _BOTH_PASSES, _BFLOAT16), *_ROUTES),
    unserved=triton.UNSERVED,
)

run_checks_on_old_glibc = _CHECKS.run_on_old_glibc


def run_checks(environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
    yield from _CHECKS.run(environment, product)
    if SDPA_PACKAGE in environment.packages:
        yield from _SDPA_CHECKS.run(environment, product)


def make_recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    return [recipe for python in node.pythons for recipe in _recipes(node, python, context)]


def _recipes(node: Node, python: str, context: RecipeContext) -> tuple[Recipe, Recipe]:
    run = companion.run_requirements(node, None, python)
    spec = PackageSpec(
        node,
        targets=None,
        files=_files("kernels"),
        python=python,
        host=[f"python {python}.*", "pip", "setuptools >=77"],
        run=[*run, "einops"],
        tests=[companion.import_test(node)],
        provenance={"left_out": _LEFT_OUT},
    )
    kernels = context.recipe(spec)
    sdpa = replace(
        spec,
        name=SDPA_PACKAGE,
        files=_files("sdpa"),
        run=[*run, kernels.spec],
        tests=['python -c "import torch; torch.ops.flash_attn_sdpa.forward"'],
    )
    return kernels, context.recipe(sdpa)


def _files(project: str) -> dict[str, bytes]:
    folder = DATA / "recipes/flash-attn" / project
    paths = [folder / "pyproject.toml", *sorted(folder.rglob("*.py"))]
    extra = {f"extra/{path.relative_to(folder)}": path.read_bytes() for path in paths}
    return data_files("recipes/flash-attn/build.sh") | extra
