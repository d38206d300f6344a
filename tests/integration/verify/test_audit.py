"""Each kind of thing that can be audited, and the command."""

import json
import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from rocforge.verify.audit import audit
from support.bundles import plain_bundle
from support.elf import make_library
from support.packages import make_package
from support.stacks import install, make_tensile, make_wheel, run_audit, summary, targets, write


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCFORGE_SCRATCH", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def magma(tmp_path):
    """Makes a library that needs hipBLAS, which is kept elsewhere."""
    hipblas = make_library(tmp_path / "elsewhere/libhipblas.so.2")

    def make(**options):
        path = tmp_path / "made/libmagma.so"
        return make_library(path, targets=["gfx90a"], needs=[hipblas], **options)

    return make


@pytest.mark.parametrize(
    ("depends", "rpath", "passed"),
    [
        (["rocforge-hipblas"], "$ORIGIN", True),
        (["rocforge-hipblas"], None, False),
        (["__glibc >=2.17"], "$ORIGIN", False),
    ],
)
def test_a_packages_dependencies_may_supply_libraries(tmp_path, magma, depends, rpath, passed):
    files = {"lib/libmagma.so": magma(rpath=rpath).read_bytes()}
    result = run_audit(make_package(tmp_path, "magma", depends=depends, files=files), "gfx90a")
    assert summary(result) == ([] if passed else [("error", "dependencies", "lib/libmagma.so")])
    assert targets(result) == ["gfx90a"]


def test_a_package_may_name_the_prefix_that_conda_will_rewrite(tmp_path, magma):
    tree = tmp_path / "tree"
    write(tree / "lib/libmagma.so", magma(rpath="/build/placehold/lib").read_bytes())
    write(tree / "info/index.json", json.dumps({"depends": ["hipblas"]}))
    entry = {"_path": "lib/libmagma.so", "prefix_placeholder": "/build/placehold"}
    write(tree / "info/paths.json", json.dumps({"paths": [entry]}))
    with tarfile.open(tmp_path / "magma-1-0.tar.bz2", "w:bz2") as package:
        package.add(tree, ".")
    for path in (tmp_path / "magma-1-0.tar.bz2", tree):
        assert (summary(run_audit(path)), targets(run_audit(path))) == ([], ["gfx90a"])


@pytest.mark.parametrize(("dependency", "passed"), [("rocblas-data", True), ("hip", False)])
def test_a_packages_data_may_be_in_a_dependency_named_for_it(tmp_path, dependency, passed):
    files = {"lib/librocblas.so": make_library(tmp_path / "librocblas.so").read_bytes()}
    package = make_package(tmp_path, "rocblas", depends=[dependency], files=files)
    assert run_audit(package).passed == passed


@pytest.mark.parametrize(
    ("requires", "severity"),
    [([], "error"), (["pytest; extra == 'test'"], "error"), (["mkl>=7"], "warning")],
)
def test_a_wheel_must_ship_what_its_requirements_cannot(tmp_path, requires, severity):
    mkl = make_library(tmp_path / "libmkl_rt.so.2")
    library = make_library(tmp_path / "libmagma.so", needs=[mkl], rpath="$ORIGIN")
    files = {"torch/lib/libmagma.so": library}
    result = run_audit(make_wheel(tmp_path / "a.whl", files, requires))
    assert summary(result) == [(severity, "dependencies", "torch/lib/libmagma.so")]
    files["a-1.data/platlib/torch/lib/libmkl_rt.so.2"] = mkl
    assert summary(run_audit(make_wheel(tmp_path / "a.whl", files, requires))) == []


def test_a_wheel_with_its_own_hip_must_be_complete(tmp_path):
    tinfo = make_library(tmp_path / "libtinfo.so.5")
    hip = make_library(tmp_path / "libamdhip64.so", needs=[tinfo], rpath="$ORIGIN")
    wheel = make_wheel(tmp_path / "a.whl", {"torch/lib/libamdhip64.so": hip}, ["sympy"])
    assert summary(run_audit(wheel)) == [("error", "dependencies", "torch/lib/libamdhip64.so")]


@pytest.mark.parametrize(
    ("tag", "passed"),
    [("manylinux2014_x86_64", False), ("manylinux_2_28_x86_64", True), ("linux_x86_64", True)],
)
def test_a_wheels_tag_must_cover_the_glibc_that_it_needs(tmp_path, tag, passed):
    libm = make_library(tmp_path / "libm.so.6", version_script="GLIBC_2.27 { answer; };")
    source = "__attribute__((weak)) int answer(void); int ask(void) { return answer(); }"
    files = {"a.so": make_library(tmp_path / "a.so", source=source, needs=[libm])}
    assert run_audit(make_wheel(tmp_path / "a.whl", files, tag=tag)).passed == passed


def test_a_lone_library_is_not_blamed_for_its_surroundings(magma):
    library = magma(rpath="$ORIGIN")
    make_library(library.with_name("libneighbour.so"), targets=["gfx803"])
    result = run_audit(library)
    assert summary(result) == [("warning", "dependencies", "libmagma.so")]
    assert targets(result) == ["gfx90a"]


def test_a_library_in_an_environment_is_judged_there(tmp_path, magma):
    library = write(tmp_path / "env/lib/libmagma.so", magma(rpath="$ORIGIN").read_bytes())
    install(tmp_path / "env")
    assert summary(run_audit(library)) == [("error", "dependencies", "libmagma.so")]


def test_a_system_folder_uses_its_own_roots_search_path(tmp_path, magma):
    root = tmp_path / "root"
    folder = root / "usr/lib/x86_64-linux-gnu"
    make_library(folder / "libc.so.6")
    write(folder / "libmagma.so", magma(runpath="/usr/lib/llvm/lib").read_bytes())
    assert [check for _, check, _ in summary(run_audit(folder))] == ["dependencies"]
    make_library(root / "opt/blas/libhipblas.so.2.4", soname="libhipblas.so.2")
    write(root / "etc/ld.so.conf.d/rocm.conf", "# ROCm\n/opt/rocm/lib\n")
    (root / "opt/rocm/lib").mkdir(parents=True)
    (root / "opt/rocm/lib/libhipblas.so.2").symlink_to("/opt/blas/libhipblas.so.2.4")
    assert summary(run_audit(folder)) == summary(run_audit(root)) == []


def test_several_paths_are_layers_of_one_stack(tmp_path):
    library = make_library(tmp_path / "a/liba.so", targets=["gfx90a", "gfx1100"])
    folder = make_tensile(tmp_path / "b/rocblas/library", "gfx1100", "gfx803").parent
    result = audit([library, folder])
    assert targets(result) == ["gfx1100"]
    assert [layer.path for layer in result.layers] == [library, folder / "library"]
    other = make_library(tmp_path / "c/libc10.so", targets=["gfx90a"])
    assert not audit([other, folder]).passed


def test_pipes_link_loops_and_linker_scripts_are_passed_over(tmp_path):
    make_library(tmp_path / "liba.so")
    os.mkfifo(tmp_path / "libpipe.so")
    (tmp_path / "libloop.so").symlink_to("libloop.so")
    (tmp_path / "up").symlink_to("..")
    write(tmp_path / "libc.so", "GROUP ( libc.so.6 )")
    assert summary(run_audit(tmp_path)) == []


@pytest.mark.parametrize("record", ["", "[]", "[" * 100_000, b"\xff"], ids=len)
def test_a_damaged_record_is_bad_input(tmp_path, record):
    write(tmp_path / "conda-meta/a-1-0.json", record)
    with pytest.raises(InputError, match=r"conda-meta/a-1-0\.json is not"):
        run_audit(tmp_path)


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    lib = tmp_path_factory.mktemp("victim") / "lib"
    comgr = make_library(lib / "libamd_comgr.so.2", version_script="COMGR_1.0 { answer; };")
    source = "int answer(void); int ask(void) { return answer(); }"
    options = {"source": source, "needs": [comgr], "rpath": "$ORIGIN", "targets": ["gfx90a"]}
    path = make_library(lib / "libamdhip64.so.5", **options)
    install(lib.parent)
    return path, path.read_bytes()


@given(changes=st.dictionaries(st.integers(0, 1500), st.integers(0, 255), min_size=1))
def test_a_library_that_lies_never_crashes_the_audit(victim, changes):
    path, original = victim
    path.write_bytes(bytes(changes.get(place, byte) for place, byte in enumerate(original)))
    result = run_audit(path.parent.parent, "gfx90a")
    assert all(finding.file.startswith("lib/") for finding in result.findings) or not result.layers


@pytest.mark.real
def test_a_sound_conda_forge_environment_passes(settings):
    result = run_audit(tool_environment(["python=3.11", "conda"], settings, Progress()))
    assert [finding for finding in result.findings if finding.severity == "error"] == []
    assert result.glibc >= (2, 17)


def test_the_table_shows_targets_by_layer(tmp_path, cli):
    bundles = [plain_bundle(["gfx90a", "gfx1100"]), plain_bundle(["gfx1100"])]
    make_library(tmp_path / "env/libmagma.so", bundles=bundles)
    make_tensile(tmp_path / "env/rocblas/library", "gfx1100")
    code, out, _ = cli("audit", tmp_path / "env")
    assert [line.split() for line in out.splitlines()[:3]] == [
        ["layer", "gfx90a", "gfx1100"],
        ["libmagma.so", "1/2", "yes"],
        ["rocblas/library", "-", "yes"],
    ]
    assert (code, "Served by every layer: gfx1100\n" in out) == (0, True)


def test_json_is_alone_on_stdout_and_nothing_is_left_behind(tmp_path, magma, cli, scratch):
    files = {"lib/libmagma.so": magma(rpath="$ORIGIN").read_bytes()}
    package = make_package(tmp_path, "magma", depends=["hipblas"], files=files)
    code, out, _ = cli("audit", package, "--arch", "GFX90A; gfx1100", "--json")
    document = json.loads(out)
    assert (code, document["passed"], document["targets"]) == (1, False, ["gfx90a"])
    assert document["layers"] == [
        {"file": "lib/libmagma.so", "kind": "library", "required": True, "targets": ["gfx90a"]}
    ]
    assert [list(item) for item in document["findings"]] == [
        ["check", "severity", "file", "message"]
    ]
    assert list(scratch.iterdir()) == []


def test_names_cannot_steer_the_terminal(tmp_path, cli):
    library = make_library(tmp_path / "env/liba.so", rpath="/\x1b[2J", targets=["gfx90a"])
    library.rename(library.with_name(os.fsdecode(b"lib\xff\n.so")))
    code, out, _ = cli("audit", tmp_path / "env")
    assert (code, "\x1b" in out, r"/\x1b[2J" in out) == (1, False, True)


@pytest.mark.parametrize("name", ["absent", "notes.txt", "empty.conda", "a.whl", "a.tar.bz2"])
def test_what_cannot_be_audited_is_bad_input(tmp_path, cli, name):
    if name != "absent":
        write(tmp_path / name, "text")
    code, out, err = cli("audit", tmp_path / name, "--json")
    assert (code, out, name in err) == (2, "", True)
