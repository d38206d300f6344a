"""The recipes of what goes with PyTorch: torchvision, torchaudio, Triton, flash-attn and hipcc."""

from dataclasses import replace

import pytest
import yaml
from msgspec import structs

from rocforge import products
from rocforge.catalog.loading import _extended, builtin_catalog, read_catalog_file
from rocforge.catalog.model import Origin, Profile, Supplier
from rocforge.errors import InputError
from rocforge.pipeline.matrix import jobs_for
from support.graphs import graph_of, recipes_for

COMPANIONS = ("torchvision", "torchaudio", "triton", "flash-attn")


def rendered(product, package=None, **choices):
    recipes = recipes_for(graph_of("7.2", product, supplier=Supplier.DEBIAN, **choices))
    return [recipe for recipe in recipes if recipe.name == (package or product)]


def meta(recipe):
    return yaml.safe_load(recipe.files["meta.yaml"])


def names(recipe, section):
    return {spec.split()[0] for spec in meta(recipe)["requirements"][section]}


@pytest.mark.parametrize("product", COMPANIONS)
def test_each_python_gets_a_package_that_needs_our_pytorch_and_no_hip_compiler(product):
    recipes = rendered(product, pythons=("3.11", "3.12"))
    assert [recipe.python for recipe in recipes] == ["3.11", "3.12"]
    for recipe in recipes:
        run = meta(recipe)["requirements"]["run"]
        assert {"pytorch 2.6.0 rocm72_*", f"python {recipe.python}.*"} <= set(run)
        assert "rocforge-hipcc" not in names(recipe, "run")
        assert recipe.build.startswith("rocm72_")


@pytest.mark.parametrize("product", ["torchvision", "torchaudio"])
def test_an_extension_is_compiled_by_our_hipcc_for_the_oldest_glibc(product):
    (recipe,) = rendered(product)
    assert {"rocforge-hipcc", "pytorch"} <= names(recipe, "host")
    assert "sysroot_linux-64 2.28.*" in meta(recipe)["requirements"]["host"]
    assert meta(recipe)["build"]["ignore_run_exports_from"] == ["rocforge-hipcc"]


@pytest.mark.parametrize(
    ("product", "sets"),
    [
        ("torchvision", ["gfx90a_gfx1100", "gfx90a", "gfx1100"]),
        ("torchaudio", [""]),
        ("triton", [""]),
        ("flash-attn", [""]),
    ],
)
def test_only_torchvision_has_a_package_for_each_set_of_gpus(product, sets):
    recipes = rendered(product, arch="gfx90a,gfx1100")
    assert ["_".join(map(str, recipe.targets or ())) for recipe in recipes] == sets


@pytest.mark.parametrize("product", COMPANIONS)
def test_pytorch_is_the_same_package_whoever_asks_for_it(product):
    assert [recipe.stem for recipe in rendered(product, "pytorch")] == [
        recipe.stem for recipe in rendered("pytorch")
    ]


@pytest.mark.parametrize("product", ["triton", "flash-attn"])
def test_what_is_not_compiled_is_never_a_quick_build_which_solvers_would_pass_over(product):
    (recipe,) = rendered(product, profile=Profile.QUICK)
    assert "quick" not in recipe.build
    assert "track_features" not in meta(recipe)["build"]


def test_tritons_name_does_not_depend_on_the_other_pythons_that_are_built():
    (alone,) = rendered("triton", pythons=("3.12",))
    assert rendered("triton", pythons=("3.11", "3.12"))[-1].stem == alone.stem


def test_sdpa_is_a_package_of_its_own_which_takes_the_kernels_built_with_it():
    (kernels,), (sdpa,) = rendered("flash-attn"), rendered("flash-attn", "flash-attn-sdpa")
    assert kernels.spec in meta(sdpa)["requirements"]["run"]
    assert {"triton", "einops"} <= names(kernels, "run")
    assert sdpa.name not in names(kernels, "run")
    loaded = [b"torch.backends" in each.files["extra/pyproject.toml"] for each in (kernels, sdpa)]
    assert loaded == [False, True]


def test_with_no_supplier_a_companion_is_built_over_the_plain_pytorch():
    pytorch, torchvision = graph_of("7.2", "pytorch"), graph_of("7.2", "torchvision")
    assert (pytorch.stack.supplier, pytorch.root.version) == (Supplier.DEBIAN, "2.6.0")
    assert {r.stem for r in recipes_for(pytorch)} <= {r.stem for r in recipes_for(torchvision)}


def test_with_no_from_debians_7_2_compiles_magma_and_repackages_miopen():
    graph = graph_of("7.2", "pytorch", supplier=Supplier.DEBIAN)
    assert (graph["magma"].origin, graph["miopen"].origin) == (Origin.SOURCE, Origin.BINARY)


def test_hipcc_takes_the_very_comgr_whose_llvm_it_links():
    (hipcc,), (comgr,) = rendered("hipcc", "rocforge-hipcc"), rendered("hipcc", "rocforge-comgr")
    assert comgr.spec in meta(hipcc)["requirements"]["run"]
    assert "rocforge-glibc-compat" in names(hipcc, "run")
    assert "extra/lib/cmake/hipblas/hipblas-config.cmake" in hipcc.files


def test_hipcc_needs_no_library_with_gpu_code():
    for rocm in ("6.4", "7.2"):
        assert not any(node.info.gpu_code for node in graph_of(rocm, "hipcc"))


def test_hipcc_has_no_source_to_change(tmp_path):
    for choice in ({"patches": (tmp_path / "a.patch",)}, {"versions": {"hipcc": "7.1"}}):
        with pytest.raises(InputError, match="hipcc is always repackaged"):
            rendered("hipcc", **choice)


@pytest.mark.parametrize("origin", [None, *Origin])
@pytest.mark.parametrize(("rocm", "product"), [("6.4", "pytorch"), ("7.2", "torchvision")])
def test_each_job_of_a_matrix_builds_the_packages_that_the_whole_needs(rocm, product, origin):
    whole = graph_of(rocm, product, supplier=Supplier.DEBIAN, origin=origin)
    needed = {recipe.stem for recipe in recipes_for(whole)}
    for job in jobs_for([whole]):
        name, *options = job.arguments()
        given = dict(option.split("=") for option in options).get("--from")
        part = graph_of(rocm, name, supplier=Supplier.DEBIAN, origin=given and Origin(given))
        assert {recipe.stem for recipe in recipes_for(part)} <= needed


NEW_PRODUCT = """\
[product.fast-ops]
package = "fast-ops"
import_name = "fast_ops"
per_python = true

[component.fast-ops]
summary = "An extension whose import name is not its package's"
licence = "MIT"
needs = ["pytorch", "triton"]

[source.fast-ops."1.0"]
version = "1.0"
url = "https://site.test/fast_ops-1.0.tar.gz"
python = ["3.13"]
"""


def test_a_new_product_is_a_catalog_file_and_a_module(tmp_path, monkeypatch):
    (tmp_path / "fast-ops.toml").write_text(NEW_PRODUCT)
    (tmp_path / "fast_ops.py").write_text(
        "from rocforge.products.companion import extension_recipes as make_recipes"
    )
    monkeypatch.setattr(products, "__path__", [*products.__path__, str(tmp_path)])
    catalog = _extended(builtin_catalog(), read_catalog_file(tmp_path / "fast-ops.toml"))
    offering = [
        structs.replace(release, sources={**release.sources, "fast-ops": "1.0"})
        for release in catalog.releases
    ]
    graph = graph_of("7.2", "fast-ops", catalog=replace(catalog, releases=offering))
    recipe = yaml.safe_load(recipes_for(graph)[-1].files["meta.yaml"])
    assert recipe["package"]["name"] == "fast-ops"
    assert recipe["test"]["commands"] == ['python -c "import fast_ops"']
    assert "IMPORT_NAME=fast_ops" in recipe["build"]["script_env"]
    assert {graph["pytorch"].spec, graph["triton"].spec} <= set(recipe["requirements"]["run"])


@pytest.mark.parametrize("name", builtin_catalog().products)
def test_every_product_has_a_module_with_the_functions_of_the_protocol(name):
    functions = [function for function in vars(products.Product) if not function.startswith("_")]
    assert functions
    assert all(callable(getattr(products.product_named(name), each)) for each in functions)
