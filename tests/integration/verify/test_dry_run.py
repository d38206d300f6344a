"""The dry-run GPU under the real HIP, comgr and HSA of Debian 12, with a one-kernel library."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import support
from rocforge.catalog.targets import GpuTarget
from rocforge.cli.request import graph_for
from rocforge.elf.bundles import read_bundles
from rocforge.elf.image import DamagedError, open_span
from rocforge.elf.offload import code_of
from rocforge.errors import MachineError
from rocforge.products import magma
from rocforge.roots.sandbox import Bubblewrap
from rocforge.suppliers.base import RocmInstall
from rocforge.verify.audit.code_objects import read_code_object
from rocforge.verify.smoke import dry_run, gpu, libraries
from rocforge.verify.smoke.environment import DryRun, Emulator, TestEnvironment
from rocforge.verify.smoke.libraries import GpuCode
from support.standin_compiler import compiler_root, run_in

pytestmark = pytest.mark.real

HIP = Path("/usr/lib/x86_64-linux-gnu/libamdhip64.so.5")
GFX1030, GFX90A = GpuTarget("gfx1030"), GpuTarget("gfx90a")
PROGRAM = """
#include <dlfcn.h>
#include "matrices.h"
int scale(double *values);
void launch_carelessly(int blocks, int threads, int shared);
int main(int argc, char **argv) {
    double cpu[64], gpu[64];
    fill(cpu, 64);
    double *values = to_gpu(cpu, sizeof cpu);
    if (argc > 4) {
        *(int *)dlsym(dlopen(NULL, RTLD_LAZY), "rocforge_watches_read_backs") = atoi(argv[4]);
        from_gpu(gpu, values, sizeof gpu);
    }
    if (argc > 1) launch_carelessly(atoi(argv[1]), atoi(argv[2]), atoi(argv[3]));
    REQUIRE(scale(values));
    from_gpu(gpu, values, sizeof gpu);
    for (int i = 0; i < 64; i++) cpu[i] *= 2;
    compare(gpu, cpu, 64);
}
"""


@pytest.fixture(scope="module")
def environment(settings, tmp_path_factory):
    """Its prefix holds libscale.so, which is for gfx1030 alone."""
    root, top = compiler_root(settings), tmp_path_factory.mktemp("dry run")
    lib, programs = top / "prefix/lib", top / "programs"
    for folder in (lib, programs):
        folder.mkdir(parents=True)
    shutil.copy(Path(*support.__path__, "scale.hip"), lib)
    hipcc = ["hipcc", "--offload-arch=gfx1030", "-fPIC", "-shared"]
    run_in(root, [*hipcc, "scale.hip", "-o", "libscale.so"], lib)
    (top / "scaling.c").write_text(PROGRAM)
    return TestEnvironment(lib.parent, programs, Bubblewrap(root.path), dry_run=DryRun.REQUIRED)


def first_outcome(environment, target, checks):
    return next(gpu.on_gpus(environment, [target], "scale", checks, HIP))


def scaling(kernel="double_each", careless=(), **options):
    def checks(device):
        environment = device.environment
        source = environment.prefix.with_name("scaling.c")
        program = device.compile(source, *environment.flags_for("scale", "amdhip64"))
        argv = [program, *map(str, careless)]
        yield device.check("scaling", *argv, kernels=[kernel], tolerance=0, **options)

    return checks


def loading(library):
    return lambda device: libraries.loads(GpuCode.of([library]), device)


def test_a_launch_passes_and_is_reported_as_no_more_than_that(environment):
    outcome = first_outcome(environment, GFX1030, scaling())
    assert (outcome.status, outcome.ran_on, outcome.target) == ("passed", "dry-run", "gfx1030")
    assert outcome.detail == "launched _Z11double_eachPd"


def test_a_good_status_without_the_expected_kernel_fails(environment):
    outcome = first_outcome(environment, GFX1030, scaling("gemm"))
    assert outcome.status == "failed"
    assert outcome.detail.endswith("is of a kernel like gemm")


def test_a_launch_that_is_not_as_wide_as_the_wavefront_fails(environment):
    outcome = first_outcome(environment, GFX1030, scaling(wavefronts_for=1))
    assert outcome.status == "failed"
    assert outcome.detail.endswith("launched 64 wide, where its wavefronts make 32")


def test_a_launch_may_take_the_whole_wavefronts_that_its_threads_need(environment):
    outcome = first_outcome(environment, GFX1030, scaling(wavefronts_for=33))
    assert (outcome.status, outcome.detail) == ("passed", "launched _Z11double_eachPd, 64 wide")


@pytest.mark.parametrize(
    ("blocks", "threads", "shared"),
    [(1, 512, 0), (1, 2048, 0), (1, 64, 100_000), (0, 64, 0), (2**26 + 1, 64, 0)],
    ids=["past its bounds", "too many threads", "too much shared memory", "empty grid", "overflow"],
)
def test_a_refused_launch_fails_though_the_program_succeeds(environment, blocks, threads, shared):
    outcome = first_outcome(environment, GFX1030, scaling(careless=(blocks, threads, shared)))
    assert outcome.status == "failed"
    assert outcome.detail.startswith(
        f"HIP refused to launch _Z11double_eachPd with grid {blocks}x1x1, block {threads}x1x1 "
        f"and {shared} shared bytes: "
    )


@pytest.mark.parametrize(
    ("blocks", "threads", "watches", "status"),
    [
        (0, 64, 1, "passed"),
        (2**26 + 1, 64, 1, "passed"),
        (1, 512, 1, "failed"),
        (0, 64, 0, "failed"),
    ],
)
def test_only_a_grid_s_size_is_excused_after_a_read_back_that_the_program_watches_for(
    environment, blocks, threads, watches, status
):
    checks = scaling(careless=(blocks, threads, 0, watches))
    assert first_outcome(environment, GFX1030, checks).status == status


def test_code_for_another_gpu_is_caught(environment):
    library = environment.prefix / "lib/libscale.so"
    assert libraries.is_present(GpuCode.of([library]), GFX90A).status == "failed"
    for checks in (loading(library), scaling()):
        outcome = first_outcome(environment, GFX90A, checks)
        assert outcome.status == "failed"
        assert "cannot start" not in outcome.detail


def test_a_zeroed_code_object_is_caught_though_its_label_is_right(environment):
    library = environment.prefix / "lib/libscale.so"
    assert first_outcome(environment, GFX1030, loading(library)).detail == "HIP loaded 1 bundles"

    (bundle,) = read_bundles(library)
    (entry,) = (entry for entry in bundle.entries if entry.size)
    content = bytearray(library.read_bytes())
    start = content.index(b"__CLANG_OFFLOAD_BUNDLE__") + entry.offset
    content[start : start + entry.size] = bytes(entry.size)
    zeroed = library.with_name("libzeroed.so")
    zeroed.write_bytes(content)
    assert libraries.is_present(GpuCode.of([zeroed]), GFX1030).status == "passed"
    outcome = first_outcome(environment, GFX1030, loading(zeroed))
    assert outcome.status == "failed"
    assert "libzeroed.so" in outcome.detail


@pytest.mark.parametrize(
    ("tool", "is_sound"),
    [
        ("llvm-strip --strip-debug", True),
        ("llvm-strip", False),
        ("llvm-objcopy --prefix-symbols=x", False),
        ("llvm-objcopy --wildcard --localize-symbol=*", False),
        ("llvm-objcopy --wildcard --strip-symbol=*.kd", False),
    ],
)
def test_the_audit_refuses_what_a_packaging_tool_has_spoilt(environment, tmp_path, tool, is_sound):
    """HIP 6.4 and 7.2 refuse each of the unsound ones, or crash on it."""
    library, file = environment.prefix / "lib/libscale.so", tmp_path / "scale_gfx1030.hsaco"
    (bundle,) = read_bundles(library)
    with open_span(library) as span:
        file.write_bytes(b"".join(piece for _, piece in code_of(span, bundle, bundle.entries)))
    program, *options = tool.split()
    replace(environment, folder=tmp_path).run(f"{program}-15", *options, file)
    with open_span(file) as span, nullcontext() if is_sound else pytest.raises(DamagedError):
        read_code_object(span, lambda size: True)


@pytest.mark.parametrize("flags", [[], ["--gpu-max-threads-per-block=256"]])
def test_a_supplier_s_magma_is_refused_if_its_kernels_have_a_bound(settings, tmp_path, flags):
    (tmp_path / "larfg.hip").write_text(
        "#include <hip/hip_runtime.h>\n__global__ void dlarfg_kernel(int n) {}"
    )
    hipcc = ["hipcc", "--offload-arch=gfx90a", "-fPIC", "-shared", *flags]
    (tmp_path / "lib").mkdir()
    run_in(compiler_root(settings), [*hipcc, "larfg.hip", "-o", "lib/libmagma.so"], tmp_path)
    node = graph_for("magma", "6.4", "gfx90a", supplier="debian", origin="binary").root
    with pytest.raises(MachineError, match=r"=256.*FROM=source") if flags else nullcontext():
        magma.preflight(node, RocmInstall(tmp_path), settings)
    assert magma.check_launch_bounds(tmp_path / "lib/libmagma.so").status != "skipped"


def test_as_an_emulator_it_fails_on_the_numbers(environment):
    variables = dry_run.variables_for(environment, GFX1030)
    needed = [f"{name}={value}" for name, value in variables.items() if not name.startswith("LD_")]
    library = dry_run.build_library(environment)
    emulator = Emulator.parse(library, needed, [environment.folder])
    emulated = replace(environment, emulator=emulator, dry_run=DryRun.OFF)
    emulated.run("touch", library.with_name("state"))  # It lies in a folder that is mounted.
    outcome = first_outcome(emulated, GFX1030, scaling())
    assert (outcome.status, outcome.ran_on) == ("failed", "emulator")
    assert outcome.detail.startswith("differs from the CPU by")
