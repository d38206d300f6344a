"""What the Python packages that go with PyTorch share: their recipes' frame, and their checks'."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from rocforge.catalog.options import Scalar
from rocforge.products.pytorch.recipes import python_requirements
from rocforge.recipe.context import (
    PackageSpec,
    RecipeContext,
    compile_environment,
    data_files,
    mutexes_of,
)
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Node, TargetSet
from rocforge.settings import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device, judge_numbers, on_gpus

FINISH = "recipes/extension/finish.py"


class ExtensionOptions(Struct, frozen=True, rename="extension_{}".format):
    """recipes/extension/extension.toml explains them."""

    host: tuple[str, ...]
    imports: tuple[str, ...]
    settings: Mapping[str, Scalar]
    left_out: Mapping[str, str]


def extension_recipes(node: Node, context: RecipeContext) -> list[Recipe]:
    """The recipes of an extension of PyTorch's, which its own setup.py compiles."""
    sets: Sequence[TargetSet | None] = node.stack.target_sets if node.component.gpu_code else [None]
    specs = (extension_spec(node, targets, python) for targets in sets for python in node.pythons)
    return [context.recipe(spec) for spec in specs]


def extension_spec(node: Node, targets: TargetSet | None, python: str) -> PackageSpec:
    options = node.options.read(ExtensionOptions)
    environment = compile_environment(node, targets) | {"IMPORT_NAME": _import_name(node)}
    environment |= {name: str(value) for name, value in options.settings.items()}
    return PackageSpec(
        node,
        targets,
        data_files(
            "recipes/extension/build.sh",
            "recipes/extension/hipcc_by_gpu.sh",
            "recipes/common/join.py",
            FINISH,
        ),
        template="recipes/extension/meta.yaml.j2",
        python=python,
        environment=environment,
        host=[
            f"python {python}.*",
            "sysroot_linux-64 2.28.*",
            *options.host,
            *(dep.spec for dep in node.deps),
            *mutexes_of(node, targets),
        ],
        run=[*run_requirements(node, targets, python), *options.imports],
        tests=[import_test(node)],
        provenance={"left_out": options.left_out},
    )


def run_requirements(node: Node, targets: TargetSet | None, python: str) -> list[str]:
    """The Python packages under this one are needed to run it. A compiler is needed to build it."""
    ours = [*(dep.spec for dep in node.deps if dep.pythons), *mutexes_of(node, targets)]
    return [*node.info.requirements, *python_requirements(python), *ours]


def import_test(node: Node) -> str:
    return f'python -c "import {_import_name(node)}"'


def _import_name(node: Node) -> str:
    return (node.product and node.product.import_name) or node.package


@dataclass(frozen=True)
class Check:
    """A function in a product's checks.py, which prints how far its results are from right."""

    name: str
    function: str
    kernels: Sequence[str] = ()
    """For a check on a GPU, patterns of the kernels that it must launch.

    A check that names none runs only on a GPU that executes kernels.
    """
    tolerance: float = 1e-3


@dataclass(frozen=True)
class Checks:
    """All the checks of one product."""

    on_the_cpu: Sequence[Check]
    on_old_glibc: Sequence[Check]
    on_a_gpu: Sequence[Check]
    unserved: Sequence[str] = ()
    """The processors that PyTorch serves and this product cannot."""

    def run(self, environment: TestEnvironment, product: TestedProduct) -> Iterator[Outcome]:
        def on_device(device: Device) -> Iterator[Outcome]:
            for check in self.on_a_gpu:
                if not (check.kernels or device.executes):
                    continue
                if device.target.processor in self.unserved:
                    yield device.skipped(check.name, f"{product.product} does not serve this GPU")
                    continue
                yield device.check(
                    check.name,
                    *_command(environment, product, check, "cuda"),
                    kernels=check.kernels,
                    tolerance=check.tolerance,
                    env=environment.activated,
                )

        yield from _run_on_cpu(self.on_the_cpu, environment, product)
        yield from on_gpus(environment, product.targets, product.product, on_device)

    def run_on_old_glibc(
        self, environment: TestEnvironment, product: TestedProduct
    ) -> Iterator[Outcome]:
        return _run_on_cpu(self.on_old_glibc, environment, product)


def _run_on_cpu(
    checks: Sequence[Check], environment: TestEnvironment, product: TestedProduct
) -> Iterator[Outcome]:
    for check in checks:
        command = _command(environment, product, check, "cpu")
        output = environment.run(*command, env=environment.activated)
        passed, detail = judge_numbers(output, check.tolerance, "what is expected")
        yield Outcome(check.name, "passed" if passed else "failed", detail)


def _command(
    environment: TestEnvironment, product: TestedProduct, check: Check, device: str
) -> list[str | Path]:
    script = environment.folder / f"{product.product}_checks.py"
    shutil.copy(DATA / "recipes" / product.product / "checks.py", script)
    return [environment.prefix / "bin/python", "-I", script, check.function, device]
