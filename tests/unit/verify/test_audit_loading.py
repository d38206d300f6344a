"""The checks that model the dynamic loader."""

import os
import subprocess
import sys

import pytest

from support.elf import make_library, remove_segments
from support.stacks import install, run_audit, summary, write


def versioned(path, *versions):
    """A library that defines a function in each symbol version."""
    source = "".join(f"int f{n}(void) {{ return {n}; }}" for n in range(len(versions)))
    script = "".join(f"{name} {{ global: f{n}; }};" for n, name in enumerate(versions))
    return make_library(path, source=source, version_script=script)


def calling(number):
    return f"int f{number}(void); int answer(void) {{ return f{number}(); }}"


@pytest.fixture
def lib(tmp_path):
    return tmp_path / "env/lib"


def test_the_hosts_libraries_never_count_and_the_chain_is_shown(tmp_path, lib, monkeypatch):
    hosts = make_library(tmp_path / "host/libtinfo.so.5")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(hosts.parent))
    make_library(lib / "libtinfo.so.6")
    comgr = make_library(lib / "libamd_comgr.so.2", needs=[hosts], rpath="$ORIGIN")
    make_library(lib / "libamdhip64.so.5", needs=[comgr], rpath="$ORIGIN")
    as_a_folder = run_audit(lib.parent)
    for result in (as_a_folder, run_audit(install(lib.parent))):
        assert summary(result) == [("error", "dependencies", "lib/libamd_comgr.so.2")]
        message = result.findings[0].message
        assert "libamdhip64.so.5 -> libamd_comgr.so.2 -> libtinfo.so.5" in message
        assert "only libtinfo.so.6" in message


def test_a_link_to_the_hosts_library_does_not_count(tmp_path, lib):
    hosts = make_library(tmp_path / "host/libnuma.so.1")
    make_library(lib / "liba.so", needs=[hosts], rpath="$ORIGIN:$ORIGIN/../../host")
    (lib / hosts.name).symlink_to(hosts)
    result = run_audit(install(lib.parent))
    assert summary(result) == [("error", "dependencies", "lib/liba.so")]
    assert "a link to nothing in the environment" in result.findings[0].message


def test_only_glibc_may_come_from_outside_an_environment(tmp_path, lib):
    needs = [make_library(tmp_path / name) for name in ("libstdc++.so.6", "libmvec.so.1")]
    make_library(lib / "liba.so", needs=needs, rpath="$ORIGIN")
    assert summary(run_audit(lib.parent)) == []
    (finding,) = run_audit(install(lib.parent)).findings
    assert finding.message.startswith("libstdc++.so.6 is not in the environment")


@pytest.mark.parametrize(
    ("top", "middle"),
    [
        ({"rpath": "$ORIGIN:$ORIGIN/private"}, {}),
        ({"runpath": "$ORIGIN:$ORIGIN/private"}, {}),
        ({"rpath": "$ORIGIN:$ORIGIN/private"}, {"runpath": "$ORIGIN"}),
        ({"rpath": "$ORIGIN"}, {"runpath": "${ORIGIN}/private"}),
        ({"rpath": "$ORIGIN"}, {"rpath": "$ORIGIN/../lib/private/"}),
        ({"rpath": "$ORIGIN"}, {"rpath": "$ORIGIN"}),
        ({}, {"rpath": "$ORIGIN/private"}),
    ],
    ids=str,
)
def test_the_search_agrees_with_the_real_loader(lib, top, middle):
    bottom = make_library(lib / "private/libbottom.so")
    between = make_library(lib / "libmiddle.so", needs=[bottom], **middle)
    first = make_library(lib / "libtop.so", needs=[between], **top)
    load = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", first]
    loads = subprocess.run(load, capture_output=True).returncode == 0
    assert run_audit(install(lib.parent)).passed == loads


def test_a_library_out_of_reach_comes_with_the_run_path_to_add(lib):
    private = make_library(lib / "rocforge/comgr/libLLVM.so.21")
    make_library(lib / "liba.so", needs=[private], rpath="$ORIGIN")
    (finding,) = run_audit(install(lib.parent)).findings
    assert "Add $ORIGIN/rocforge/comgr to the run path" in finding.message


def test_libraries_that_need_each_other_are_still_checked(tmp_path, lib):
    gone = make_library(tmp_path / "libgone.so")
    second = make_library(lib / "libb.so", needs=[make_library(lib / "liba.so")], rpath="$ORIGIN")
    make_library(lib / "liba.so", needs=[second, gone], rpath="$ORIGIN")
    assert summary(run_audit(lib)) == [("error", "dependencies", "liba.so")]


def test_comgr_is_needed_even_when_hip_opens_it_with_dlopen(lib):
    source = 'const char *name = "libamd_comgr.so.3";'
    make_library(lib / "libamdhip64.so.6", source=source, rpath="$ORIGIN")
    (finding,) = run_audit(install(lib.parent)).findings
    assert "libamdhip64.so.6 -> libamd_comgr.so.3" in finding.message
    make_library(lib / "libamd_comgr.so.3")
    assert summary(run_audit(lib.parent)) == []


def test_a_python_module_inherits_the_interpreters_run_path(lib):
    make_library(lib / "python3.12/site-packages/a.so", needs=[make_library(lib / "libb.so")])
    assert summary(run_audit(install(lib.parent))) == []


def test_what_pip_installed_follows_the_rules_for_wheels(tmp_path, lib):
    needs = [make_library(tmp_path / name) for name in ("libz.so.1", "libother.so")]
    make_library(lib / "python3.12/site-packages/a.so", needs=needs)
    result = run_audit(install(lib.parent, files=[]))
    assert summary(result) == [("warning", "dependencies", "lib/python3.12/site-packages/a.so")]


def test_conda_forges_warts_fail_only_what_loads_them(tmp_path, lib):
    x11 = make_library(tmp_path / "libX11.so.6")
    tk = make_library(lib / "libtk.so", needs=[x11], rpath="$ORIGIN:/home/conda/build/lib")
    prefix = install(lib.parent, "tk", channel="conda-forge")
    assert {severity for severity, _, _ in summary(run_audit(prefix))} == {"warning"}
    make_library(lib / "libours.so", needs=[tk], rpath="$ORIGIN")
    assert summary(run_audit(prefix)) == [
        ("error", "dependencies", "lib/libtk.so"),
        ("warning", "run-paths", "lib/libtk.so"),
    ]


def test_a_file_deleted_from_a_conda_forge_package_is_no_wart(lib):
    fortran = make_library(lib / "libgfortran.so.5")
    make_library(lib / "libopenblas.so.0", needs=[fortran], rpath="$ORIGIN")
    prefix = install(lib.parent, channel="conda-forge")
    fortran.unlink()
    assert summary(run_audit(prefix)) == [
        ("error", "files", "lib/libgfortran.so.5"),
        ("error", "dependencies", "lib/libopenblas.so.0"),
    ]


def test_symbol_versions_compare_as_numbers(lib):
    versions = ["GLIBCXX_3.4.9", "GLIBCXX_3.4.29", "GLIBCXX_3.4.30"]
    runtime = versioned(lib / "libstdc++.so.6", *versions)
    make_library(lib / "libold.so", source=calling(0), needs=[runtime], rpath="$ORIGIN")
    make_library(lib / "libnew.so", source=calling(2), needs=[runtime], rpath="$ORIGIN")
    assert summary(run_audit(install(lib.parent))) == []
    versioned(runtime, *versions[:2])
    result = run_audit(lib.parent)
    assert summary(result) == [("error", "symbol-versions", "lib/libnew.so")]
    expected = "Needs GLIBCXX_3.4.30, but lib/libstdc++.so.6 stops at GLIBCXX_3.4.29"
    assert expected in result.findings[0].message


def test_a_provider_with_no_versions_is_a_warning_unless_it_has_no_table_of_them(lib):
    tinfo = versioned(lib / "libtinfo.so.6", "NCURSES6_TINFO_5.0.19991023")
    make_library(lib / "liba.so", source=calling(0), needs=[tinfo], rpath="$ORIGIN")
    make_library(tinfo, source="int f0(void) { return 0; }")
    assert summary(run_audit(lib)) == [("error", "symbol-versions", "liba.so")]
    make_library(tinfo, source='int puts(); int f0(void) { return puts(""); }')
    assert summary(run_audit(lib)) == [("warning", "symbol-versions", "liba.so")]


@pytest.mark.parametrize(
    ("depends", "passed"),
    [
        (["__glibc >=2.38,<3.0.a0"], True),
        (["__glibc>=2.40"], True),
        (["__glibc >=2.4,<3.0.a0"], False),
        (["__glibc <3.0,>=2.28"], False),
        ([], False),
    ],
    ids=str,
)
def test_the_declared_glibc_must_cover_the_binaries(tmp_path, lib, depends, passed):
    newer = versioned(tmp_path / "libm.so.6", "GLIBC_2.38")
    make_library(lib / "liba.so", source=calling(0), needs=[newer])
    result = run_audit(install(lib.parent, depends=depends))
    assert summary(result) == ([] if passed else [("error", "glibc", "lib/liba.so")])
    assert result.glibc == (2, 38)


@pytest.mark.parametrize("kind", ["rpath", "runpath"])
@pytest.mark.parametrize(
    ("entry", "severity"),
    [("/opt/rocm/lib", "error"), ("$ORIGIN:/usr/lib", "error"), ("$ORIGIN:", "warning")],
)
def test_a_run_path_must_start_at_the_origin(lib, kind, entry, severity):
    library = make_library(lib / "liba.so", **{kind: entry})
    assert summary(run_audit(library)) == [(severity, "run-paths", "liba.so")]


def test_a_run_path_that_conda_rewrote_to_the_prefix_is_fine(lib):
    make_library(lib / "liba.so", needs=[make_library(lib / "libb.so")], rpath=str(lib))
    assert summary(run_audit(install(lib.parent))) == []


def test_a_runtime_that_ld_library_path_could_replace_is_a_warning(lib):
    comgr = make_library(lib / "libamd_comgr.so.2")
    make_library(lib / "liba.so", needs=[comgr], runpath="$ORIGIN")
    assert summary(run_audit(install(lib.parent))) == [("warning", "run-paths", "lib/liba.so")]


def test_an_executable_stack_fails_whether_asked_for_or_unsaid(lib):
    make_library(lib / "libasks.so", flags=["-Wl,-z,execstack"])
    remove_segments(make_library(lib / "libsilent.so"), "PT_GNU_STACK")
    source = write(lib / "main.c", "int main(void) { return 0; }")
    subprocess.run(["cc", source, "-Wl,-z,execstack", "-o", lib / "program"], check=True)
    subprocess.run(["cc", source, "-c", "-o", lib / "main.o"], check=True)
    result = run_audit(lib)
    assert summary(result) == [
        ("error", "executable-stack", "libasks.so"),
        ("error", "executable-stack", "libsilent.so"),
    ]
    assert "glibc 2.41" in result.findings[0].message


@pytest.mark.parametrize("size", [0, 20, 700, 9000])
def test_a_truncated_library_fails_and_the_others_are_still_checked(lib, size):
    os.truncate(make_library(lib / "libcut.so"), size)
    make_library(lib / "libwhole.so", targets=["gfx90a"])
    result = run_audit(lib)
    assert summary(result) == [("error", "elf", "libcut.so")]
    assert [str(layer.path) for layer in result.layers] == ["libwhole.so"]


@pytest.mark.parametrize(
    "second", ["libamdhip64.so.5", "torch/lib/libamdhip64.so.6", "libamdhip64-1a2b3c4d.so.6"]
)
def test_two_runtimes_fail(lib, second):
    make_library(lib / "libamdhip64.so.6")
    make_library(lib / second)
    (finding,) = run_audit(lib).findings
    assert (finding.severity, finding.check) == ("error", "duplicate-runtimes")
    assert second in finding.message


def test_links_and_a_wheels_copies_are_one_runtime(lib):
    hip = make_library(lib / "libamdhip64.so.6.4", soname="libamdhip64.so.6")
    (lib / "libamdhip64.so.6").symlink_to(hip.name)
    write(lib / "libamdhip64.so", hip.read_bytes())
    write(lib.parent / "pkgs/hip-6.4-0/lib" / hip.name, hip.read_bytes())
    assert summary(run_audit(install(lib.parent))) == []


def test_an_absurd_number_of_run_paths_is_refused(lib):
    rpath = ":".join(f"$ORIGIN/{number}" for number in range(600))
    (finding,) = run_audit(make_library(lib / "liba.so", rpath=rpath)).findings
    assert (finding.severity, "past the limit" in finding.message) == ("error", True)


def test_nothing_inspected_is_loaded(tmp_path, lib):
    source = f"""#include <stdio.h>
        __attribute__((constructor)) void mark(void) {{ fopen("{tmp_path}/loaded", "w"); }}"""
    assert run_audit(make_library(lib / "liba.so", source=source)).passed
    assert not (tmp_path / "loaded").exists()
