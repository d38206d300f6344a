"""The whole way with real hipcc and conda-build, on a stand-in ROCm and a few-file MAGMA."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from rocforge import __version__
from rocforge.elf.bundles import read_bundles
from rocforge.elf.linkage import read_elf
from rocforge.files import sha256_of
from rocforge.settings import DATA
from rocforge.verify.report import read_report
from support.boms import valid_bom
from support.builds import BARE, User, contents, index_of, provenance_of
from support.caches import another_machine
from support.conda_client import conda_install
from support.http_server import serve
from support.standin_rocm import copy_of, standin_rocm

pytestmark = pytest.mark.real

TWO_GPUS = ("--arch", "GFX90A;gfx1030")
WIDE, NARROW = "rocm54_gfx90a_gfx1030_h", "rocm54_gfx1030_h"


@pytest.fixture(scope="module")
def built(tmp_path_factory, rocm, source):
    user = User(tmp_path_factory.mktemp("trip") / "two GPUs", {"ROCM_PATH": rocm})
    user.build("5.4", source, *TWO_GPUS)
    return user


def magma(user, build=NARROW):
    return user.package(f"magma-rocm5.4-2.9.0-{build}")


def extracted(package, name, folder):
    (folder / "file").write_bytes(contents(package)[name])
    return folder / "file"


def test_every_package_is_indexed_and_has_a_passing_report(built):
    index = json.loads((built.output / "linux-64/repodata.json").read_bytes())["packages.conda"]
    assert sorted(index) == [package.name for package in built.packages()]
    for package in built.packages():
        report = read_report(package)
        assert report.sha256 == sha256_of(package) == index[package.name]["sha256"]
        assert report.audit_passed
        assert report.smoke_passed


def test_the_smoke_test_says_what_it_ran_and_what_it_skipped(built):
    outcomes = read_report(magma(built)).outcomes
    on_the_cpu = {outcome.check: outcome.status for outcome in outcomes if not outcome.ran_on}
    checks = ["recipes' tests", "load", "code for gfx1030", "link", "version", "eigenvalues"]
    checks += ["load on glibc 2.28", "link on glibc 2.28", "eigenvalues on glibc 2.28"]
    assert set(checks) <= set(on_the_cpu)
    # The stand-in has none of the kernels whose bounds are known.
    unproven = {check: status for check, status in on_the_cpu.items() if status != "passed"}
    assert unproven == {"launch bounds": "skipped"}


def test_a_dry_run_gpu_that_cannot_start_is_no_pass_and_blocks_no_local_build(built):
    """HIP cannot compile its own kernels with the stand-in's comgr."""
    dry = [o for o in read_report(magma(built)).outcomes if o.ran_on == "dry-run"]
    assert [(o.check, o.status, o.target) for o in dry] == [
        ("ROCm's libraries on the dry-run GPU", "not run", "gfx1030"),
        ("MAGMA on the dry-run GPU", "not run", "gfx1030"),
    ]
    assert "cannot start with this ROCm: devices failed" in dry[0].detail


@pytest.mark.parametrize(("build", "gpus"), [(WIDE, {"gfx90a", "gfx1030"}), (NARROW, {"gfx1030"})])
def test_each_set_holds_the_code_of_its_gpus_alone(built, tmp_path, build, gpus):
    rocblas = built.package(f"rocforge-rocblas-*-{build}")
    for package, name in ((magma(built, build), "libmagma.so"), (rocblas, "librocblas.so.0")):
        library = extracted(package, f"lib/{name}", tmp_path)
        assert {t.processor for bundle in read_bundles(library) for t in bundle.targets} == gpus
        assert (read_elf(library).rpath, read_elf(library).runpath) == (("$ORIGIN",), ())
    tensile = " ".join(name for name in contents(rocblas) if name.startswith("lib/rocblas/library"))
    assert set(re.findall(r"gfx\w+", tensile)) == gpus
    assert "fallback" in tensile


def test_dependencies_floors_and_licences(built, tmp_path):
    comgr = built.package("rocforge-comgr")
    assert "ncurses >=6.5,<7" in index_of(comgr)["depends"]
    assert "info/licenses/licences/comgr/LICENSE.txt" in contents(comgr)
    hsa = built.package("rocforge-hsa")
    listed = valid_bom(extracted(hsa, "share/licenses/rocforge-hsa/bom.cdx.json", tmp_path))
    assert listed["hsa"]["rocforge:source"].startswith("Not known.")
    assert "LGPL-3.0-or-later" in index_of(hsa)["license"]
    hip = built.package("rocforge-hip-")
    assert {"__glibc >=2.28", "rocforge-glibc-compat >=1"} <= set(index_of(hip)["depends"])


def test_provenance(built):
    record = provenance_of(magma(built))
    assert (record["rocm"], record["supplier"], record["from"]) == ("5.4.2", "local", "source")
    assert "clang version" in record["compiler"]["version"]
    assert len(record["source"]["sha256"]) == 64
    assert {"python", "libtinfo6", "amdgpu-target-flag"} <= set(record["rules"])
    assert len(record["built_against"]["hipblas"]["files"]["libhipblas.so.0"]) == 64


def test_the_report_says_what_made_the_package(built):
    made_by = read_report(magma(built)).made_by
    assert (made_by.rocforge, made_by.builder) == (__version__, "conda-build")
    assert len(made_by.targets) == 2
    assert not {"rocforge", "builder"} & provenance_of(magma(built)).keys()


def test_a_build_that_would_tie_is_refused_before_compiling(built, source):
    result = built.build(
        "5.4", source, *TWO_GPUS, "--patch", DATA / "magma/patches/rocm-7.patch", expect=2
    )
    assert "same build number" in result.stderr
    assert "can be built" not in result.stderr


def test_a_package_says_nothing_of_the_machine_that_built_it(built, settings, source):
    for name, content in contents(magma(built)).items():
        assert str(settings.scratch).encode() not in content, name
        assert str(source).encode() not in content, name


def test_installing_rewrites_no_file(built):
    assert b"prefix_placeholder" not in contents(magma(built))["info/paths.json"]


def test_repeating_it_does_nothing_and_mends_a_damaged_package(
    built, build_untested, source, tmp_path
):
    user = User(shutil.copytree(built.folder, tmp_path / "copy"), built.variables)
    assert "already built" in build_untested(user, "5.4", source, *TWO_GPUS)
    package = user.package("rocforge-hsa")
    before = sha256_of(package)
    package.write_bytes(b"half a package")
    build_untested(user, "5.4", source, *TWO_GPUS)
    assert sha256_of(package) == before


@pytest.mark.parametrize("options", [(), ("--shard=1/2",)])
def test_only_a_compile_that_is_still_to_do_asks_for_the_room_of_its_objects(
    built, cli, source, settings, tmp_path, monkeypatch, options
):
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)

    def gigabytes_asked(variables):
        for name, value in (BARE | built.variables | variables).items():
            monkeypatch.setenv(name, str(value))
        request = ["magma", "--rocm=5.4", "--source", source, "--output", tmp_path / "output"]
        code, _, said = cli("build", *request, *TWO_GPUS, *options)
        assert code == 3, said
        return float(re.search(r"Building needs ([\d.]+) GB", said)[1])

    cached = gigabytes_asked({})
    fresh = gigabytes_asked(another_machine(tmp_path / "cache", settings))
    assert fresh - cached == pytest.approx(1)


def test_shards_on_other_machines_give_the_very_same_packages(
    built, build_untested, source, settings, tmp_path
):
    """The first of two shards runs, and the second is lost.

    Without --slow, this is the one test that compiles MAGMA however warm the tests' cache is.
    """

    def machine(name):
        shared = {"ROCFORGE_OBJECT_CACHE": tmp_path / "objects"}
        own = another_machine(tmp_path / f"cache-of-{name}", settings)
        return User(tmp_path / name, built.variables | shared | own)

    first, last = machine("first"), machine("the-last-job")
    said = build_untested(first, "5.4", source, *TWO_GPUS, "--shard=1/2")
    share = int(re.search(r"objects: (\d+) compiled$", said, re.MULTILINE)[1])
    assert (first.packages(), "rocforge-hip" in said) == ([], False)

    said = build_untested(last, "5.4", source, *TWO_GPUS)
    assert f" {share} from the shared cache" in said
    assert abs(int(re.search(r"(\d+) compiled", said)[1]) - share) <= 1
    assert list(map(sha256_of, last.packages())) == list(map(sha256_of, built.packages()))


def test_real_conda_installs_the_set_of_the_chosen_gpu(built, settings, tmp_path):
    channels = [built.output.as_uri(), settings.conda_forge.reveal()]
    installed = conda_install(tmp_path, channels, ["magma-rocm5.4", "rocm-gfx1030"], settings)
    assert {magma(built).name, built.package(f"rocforge-rocblas-*-{NARROW}").name} <= installed


def test_smoke_runs_a_gemm_where_the_launcher_finds_a_gpu(built, tmp_path):
    """The launcher is a stand-in for a GPU node: it claims a gfx1030 and answers wrongly."""
    launcher = tmp_path / "gpu node"
    launcher.write_text(
        "#!/bin/bash\ncase ${!#} in\n"
        "*/libamdhip64.so) echo gpu gfx1030 ;;\n"
        "gemm) echo difference 0.5 ;;\n"
        "batched-lu) echo difference 0 ;;\n"
        '*) exec "$@" ;;\nesac\n'
    )
    launcher.chmod(0o755)
    package = shutil.copytree(built.output, tmp_path / "copy") / "linux-64" / magma(built).name
    options = ["--launcher", shlex.quote(str(launcher)), "--json", "--record"]
    result = built.run("smoke", package, *options, expect=1)
    statuses = {item["check"]: item["status"] for item in json.loads(result.stdout)["outcomes"]}
    checks = ["eigenvalues", "MAGMA GEMM", "MAGMA batched LU"]
    assert [statuses[check] for check in checks] == ["passed", "failed", "passed"]
    verdicts = read_report(package).verdicts
    assert {gpu: verdict.passed for gpu, verdict in verdicts.items()} == {"gfx1030": False}


def run_through(home, folder, *flags):
    (folder / "main.c").write_text(
        "#include <magma_v2.h>\n#include <stdio.h>\n"
        "int main(void) { double a[] = {4, 2, 6, 9}; magma_int_t p[2], info;\n"
        '  magma_dgetrf(2, 2, a, 2, p, &info); printf("%g", a[0] * a[3]); }\n'
    )
    where = [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", *flags]
    command = ["gcc", "main.c", "-D__HIP_PLATFORM_AMD__", *where, "-lmagma"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], env={}, text=True)


def test_install_into_a_rocm_replaces_the_older_magma_and_uses_that_rocm(built, rocm, tmp_path):
    prefix = copy_of(rocm, tmp_path / "opt")
    (prefix / "magma/lib").mkdir(parents=True)
    (prefix / "magma/lib/libmagma_old.so").touch()
    alone = tmp_path / magma(built).name
    alone.hardlink_to(magma(built))

    built.run("install", alone, "--prefix", prefix)
    names = {path.name for path in (prefix / "magma/lib").iterdir()}
    assert {"libmagma.so", "liblapack.so.3"} <= names
    assert not {"libmagma_old.so", "libamdhip64.so.5"} & names
    moved = prefix.rename(tmp_path / "moved")
    assert run_through(moved / "magma", tmp_path, f"-I{moved}/include") == "24"


def test_install_from_a_url_into_an_empty_prefix_brings_rocm_along(built, tmp_path):
    with serve(built.output) as server:
        url = f"{server.url}/linux-64/{magma(built).name}"
        built.run("install", url, "--prefix", tmp_path / "a prefix")
    assert run_through(tmp_path / "a prefix/magma", tmp_path) == "24"


def test_install_leaves_the_old_one_when_the_new_one_does_not_work(built, rocm, tmp_path):
    prefix = copy_of(rocm, tmp_path)
    (prefix / "magma/lib").mkdir(parents=True)
    (prefix / "magma/lib/libmagma.so").write_text("old")
    for library in prefix.glob("lib/librocsolver*"):
        library.unlink()
    result = built.run("install", magma(built), "--prefix", prefix, expect=1)
    assert "Nothing was changed" in result.stderr
    assert (prefix / "magma/lib/libmagma.so").read_text() == "old"


def test_install_refuses_another_release_and_other_packages(built, settings, tmp_path):
    prefix = copy_of(standin_rocm(settings, "5.3.0"), tmp_path)
    assert (
        "holds ROCm 5.3" in built.run("install", magma(built), "--prefix", prefix, expect=2).stderr
    )
    hip = built.package("rocforge-hip-")
    assert "is not MAGMA" in built.run("install", hip, "--prefix", tmp_path, expect=2).stderr
