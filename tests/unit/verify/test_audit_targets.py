import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocforge.catalog.targets import PROCESSORS, GpuTarget
from rocforge.elf.kernel_data import target_of
from rocforge.verify.audit.layers import Layer, served_by
from support.bundles import compressed, plain_bundle
from support.code_objects import code_object
from support.elf import make_library
from support.stacks import make_tensile, run_audit, summary, targets, write


def test_a_target_counts_only_if_every_bundle_has_it(tmp_path):
    bundles = [plain_bundle(["gfx90a", "gfx803"]), plain_bundle(["gfx803"])]
    result = run_audit(make_library(tmp_path / "libmagma.so", bundles=bundles), "gfx90a")
    assert summary(result) == [("error", "targets", "libmagma.so")]
    assert "gfx90a is in only 1 of 2 bundles" in result.findings[0].message
    assert targets(result) == ["gfx803"]


def test_each_missing_target_names_its_layer(tmp_path):
    make_library(tmp_path / "lib/libtorch_hip.so", targets=["gfx900", "gfx1100"])
    make_tensile(tmp_path / "lib/rocblas/library", "gfx1010", "gfx1100")
    result = run_audit(tmp_path)
    assert (targets(result), result.passed) == (["gfx1100"], True)
    assert {item.file: item.message.partition(".")[0] for item in result.findings} == {
        "lib/libtorch_hip.so": "No code for gfx1010",
        "lib/rocblas/library": "No code for gfx900",
    }
    assert summary(run_audit(tmp_path, "gfx1100")) == []
    assert summary(run_audit(tmp_path, "gfx900")) == [("error", "targets", "lib/rocblas/library")]


@pytest.mark.parametrize(
    "pair", [("gfx90a", "gfx1100"), ("gfx90a:sramecc+", "gfx90a:sramecc-")], ids=str
)
def test_layers_with_no_gpu_in_common_fail_unasked(tmp_path, pair):
    make_library(tmp_path / "liba.so", targets=pair[:1])
    make_library(tmp_path / "libb.so", targets=pair[1:])
    result = run_audit(tmp_path)
    assert (targets(result), result.passed) == ([], False)


@pytest.mark.parametrize(
    ("code", "served", "unserved"),
    [
        (["gfx12-generic"], ["gfx1200", "gfx1201"], "gfx1100"),
        (["gfx90a:xnack-"], ["gfx90a"], "gfx90a:xnack+"),
        (["gfx90a:xnack+"], ["gfx90a:xnack+"], "gfx90a"),
        (["gfx90a:xnack+", "gfx90a:xnack-"], ["gfx90a"], "gfx908"),
        (["gfx906:sramecc+"], ["gfx906:sramecc+"], "gfx906:sramecc-"),
    ],
)
def test_generic_targets_and_features_follow_the_runtime(tmp_path, code, served, unserved):
    library = make_library(tmp_path / "liba.so", targets=code)
    assert targets(run_audit(library)) == served
    assert run_audit(library, ",".join(served)).passed
    assert not run_audit(library, unserved).passed


def test_an_unknown_compression_is_unsupported_and_never_no_gpu_code(tmp_path, cli):
    make_library(tmp_path / "libnew.so", bundles=[compressed(plain_bundle(["gfx90a"]), 9)])
    make_library(tmp_path / "libold.so", bundles=[compressed(plain_bundle(["gfx90a"]), 2)])
    assert targets(run_audit(tmp_path)) == []
    code, out, _ = cli("audit", tmp_path)
    assert code == 1
    assert "libnew.so is unsupported" in out
    assert "no gpu code" not in out.lower()


def test_a_library_with_no_gpu_code_is_no_layer(tmp_path):
    make_library(tmp_path / "libhipblas.so")
    make_library(tmp_path / "libmagma.so", targets=["gfx90a"])
    result = run_audit(tmp_path, "gfx90a")
    assert [str(layer.path) for layer in result.layers] == ["libmagma.so"]
    assert result.passed


@pytest.mark.parametrize(
    ("files", "served"),
    [
        (["TensileLibrary.dat", "TensileLibrary_gfx906.co"], []),
        (["TensileLibrary.yaml", "Kernels.so-000-gfx906-xnack-.hsaco"], ["gfx906"]),
        (["TensileLibrary_gfx906.dat", "Kernels.so-000-gfx906.hsaco"], ["gfx906"]),
        (["gfx942/TensileLibrary_lazy_gfx942.dat", "gfx942/Kernels.so-000.hsaco"], ["gfx942"]),
        (["TensileLibrary_lazy_gfx906.dat"], []),
        (["Kernels.so-000-gfx906.hsaco"], []),
        (["TensileLibrary_lazy_gfx908.dat", "Kernels.so-000-gfx906.hsaco"], []),
        (
            ["TensileLibrary.dat", "TensileLibrary_gfx90a.co", "Kernels.so-0-gfx90a-xnack+.hsaco"],
            ["gfx90a:xnack+"],
        ),
    ],
)
def test_tensile_needs_an_index_and_code(tmp_path, files, served):
    for name in files:
        content = code_object(str(target_of(name))) if name.endswith("co") else b"\x80"
        write(tmp_path / "rocblas/library" / name, content)
    result = run_audit(tmp_path)
    assert (targets(result), result.passed) == (served, bool(served))
    assert [str(layer.path) for layer in result.layers] == ["rocblas/library"]


def test_empty_files_and_dangling_links_serve_no_gpu(tmp_path):
    folder = make_tensile(tmp_path, "gfx906", "gfx908", "gfx90a")
    write(folder / "Kernels.so-000-gfx906.hsaco", "")
    (folder / "TensileLibrary_lazy_gfx908.dat").unlink()
    (folder / "TensileLibrary_lazy_gfx908.dat").symlink_to("gone")
    assert targets(run_audit(folder)) == ["gfx90a"]


def test_hipblaslt_serves_few_gpus_without_narrowing_the_stack(tmp_path):
    make_library(tmp_path / "libtorch_hip.so", targets=["gfx90a", "gfx1030"])
    make_library(tmp_path / "libhipblaslt.so.1", targets=["gfx90a"])
    make_tensile(tmp_path / "hipblaslt/library", "gfx90a")
    result = run_audit(tmp_path, "gfx1030")
    assert targets(result) == ["gfx90a", "gfx1030"]
    assert summary(result) == [
        ("warning", "targets", "libhipblaslt.so.1"),
        ("warning", "targets", "hipblaslt/library"),
    ]


def test_an_optional_library_may_lack_a_gpu_in_some_bundles(tmp_path):
    bundles = [plain_bundle(["gfx90a", "gfx942"]), plain_bundle(["gfx942"])]
    make_library(tmp_path / "librccl.so.1", bundles=bundles)
    make_library(tmp_path / "libtorch_hip.so", targets=["gfx90a", "gfx1030"])
    (finding,) = run_audit(tmp_path, "gfx90a gfx1030").findings
    assert (finding.severity, "gfx1030" in finding.message) == ("warning", True)
    assert "Gloo" in finding.message


def test_an_optional_library_that_pruning_left_with_no_gpu_code_is_reported(tmp_path):
    """Debian's RCCL has no gfx1151, so its package for that GPU keeps only the host's entry."""
    make_library(tmp_path / "librccl.so.1", bundles=[plain_bundle([])])
    make_library(tmp_path / "libtorch_hip.so", targets=["gfx1151"])
    result = run_audit(tmp_path, "gfx1151")
    assert targets(result) == ["gfx1151"]
    assert summary(result) == [("warning", "targets", "librccl.so.1")]
    assert "RCCL has no kernels for gfx1151" in result.findings[0].message
    assert not run_audit(tmp_path).findings


def test_miopens_databases_name_their_gpus_and_are_optional(tmp_path):
    for name in ("gfx90878.db", "gfx90a68.db", "gfx1030_36.kdb"):
        write(tmp_path / "share/miopen/db" / name)
    assert targets(run_audit(tmp_path)) == ["gfx908", "gfx90a", "gfx1030"]
    make_library(tmp_path / "libtorch_hip.so", targets=["gfx1100"])
    result = run_audit(tmp_path, "gfx1100")
    assert summary(result) == [("warning", "targets", "share/miopen/db")]


def test_an_absurd_number_of_targets_is_refused(tmp_path):
    make_tensile(tmp_path, *(f"gfx1{number}" for number in range(300, 600)))
    (finding,) = run_audit(tmp_path).findings
    assert (finding.severity, "past the limit" in finding.message) == ("error", True)


_IDS = ["gfx90a", "gfx90a:xnack+", "gfx90a:xnack-", "gfx906:sramecc+", "gfx906", "gfx9-generic"]
_PARTS = st.lists(st.frozensets(st.sampled_from(_IDS).map(GpuTarget.parse)), min_size=1, max_size=3)


@given(st.lists(_PARTS, min_size=1, max_size=3))
def test_what_is_listed_is_served_and_what_is_served_is_listed(stack):
    layers = [Layer("lib", "library", dict.fromkeys(parts, 1)) for parts in stack]
    listed = served_by(layers)
    assert all(layer.serves(gpu) for layer in layers for gpu in listed)
    for processor in PROCESSORS:
        gpu = GpuTarget(processor, sramecc=True, xnack=False)
        if all(layer.serves(gpu) for layer in layers):
            assert any(target.may_run_on(gpu) for target in listed)
