"""Whatever the real loader refuses, the audit must have refused."""

import os
import random
import subprocess

import pytest

from support.elf import make_library, section_header, segment_headers
from support.stacks import install, make_opener, run_audit, summary, write

CALLS = "int f(void); int g(void) { return f(); }"
DEFINES = "int f(void) { return 1; }"
OLD_AND_HIDDEN = 'int old(void) { return 1; } __asm__(".symver old, f@%s");'
PROVIDERS = {
    "plain": (DEFINES, None),
    "V1": (DEFINES, "V1 { f; }; V2 {};"),
    "V2": (DEFINES, "V1 {}; V2 { f; };"),
    "no version of its own": (DEFINES, "V1 {}; V2 {};"),
    "only the old V1": (OLD_AND_HIDDEN % "V1", "V1 {}; V2 {};"),
    "only the old V2": (OLD_AND_HIDDEN % "V2", "V1 {}; V2 {};"),
    "local": (DEFINES, "V1 { local: *; }; V2 {};"),
    "absent": ("int other;", "V1 {}; V2 {};"),
}


@pytest.fixture(scope="module")
def opener(tmp_path_factory):
    return make_opener(tmp_path_factory.mktemp("opener"))


@pytest.fixture
def lib(tmp_path):
    return tmp_path / "env/lib"


def load(opener, library):
    """0 if the loader takes it, 1 or 127 if it refuses, and less than 0 for a crash."""
    try:
        return subprocess.run([opener, library], capture_output=True, timeout=10).returncode
    except subprocess.TimeoutExpired:
        return -1


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_versions_bind_as_they_do_in_the_loader(tmp_path, opener, style):
    providers = {
        name: make_library(
            tmp_path / name / "libf.so",
            source=source,
            version_script=script,
            flags=[f"-Wl,--hash-style={style}"],
        )
        for name, (source, script) in PROVIDERS.items()
    }
    outcomes = set()
    for linked in ("plain", "V1", "V2"):
        options = {"source": CALLS, "needs": [providers[linked]], "rpath": "$ORIGIN"}
        user = make_library(tmp_path / "lib/libg.so", **options)
        for installed in PROVIDERS.keys() - {"plain"}:
            write(tmp_path / "lib/libf.so", providers[installed].read_bytes())
            loads = load(opener, user) == 0
            assert run_audit(user.parent).passed == loads, (linked, installed)
            outcomes.add(loads)
    assert outcomes == {True, False}


def test_a_symbol_is_named_if_nothing_that_is_linked_provides_it(lib):
    make_library(lib / "libf.so", source=DEFINES)
    make_library(lib / "libg.so", source=CALLS)
    result = run_audit(install(lib.parent))
    assert summary(result) == [("error", "symbols", "lib/libg.so")]
    assert "It imports f, which" in result.findings[0].message


def test_a_library_that_counts_on_its_loaders_libraries_is_a_warning(lib):
    needs = [make_library(lib / "libf.so", source=DEFINES)]
    needs.append(make_library(lib / "libg.so", source=CALLS))
    make_library(lib / "libtop.so", needs=needs, rpath="$ORIGIN")
    assert summary(run_audit(install(lib.parent))) == [("warning", "symbols", "lib/libg.so")]


@pytest.mark.parametrize(
    "source",
    [
        "__attribute__((weak)) " + CALLS,
        "int PyErr_Clear(void); int g(void) { return PyErr_Clear(); }",
        "double cos(double); double g(double x) { return cos(x); }",
    ],
    ids=["weak", "Python", "glibc"],
)
def test_some_imports_need_no_library(lib, source):
    make_library(lib / "libg.so", source=source)
    assert summary(run_audit(install(lib.parent))) == []


def test_a_plugin_may_take_symbols_from_a_program(lib):
    make_library(lib / "plugin.so", source=CALLS)
    source = write(lib / "main.c", DEFINES + "int main(void) { return 0; }")
    subprocess.run(["cc", source, "-rdynamic", "-o", lib / "program"], check=True)
    assert summary(run_audit(lib)) == []


def test_what_an_absent_library_may_provide_is_said_to_be_unchecked(tmp_path, lib):
    needs = [make_library(tmp_path / "libz.so.1", source=DEFINES)]
    result = run_audit(make_library(lib / "libg.so", source=CALLS, needs=needs))
    assert (result.passed, "1 imported symbols" in result.skipped[-1]) == (True, True)


def tables_of(library):
    """The parts of a file that the loader interprets, as (offset, size)."""
    names = [".gnu.hash", ".dynsym", ".dynstr", ".gnu.version", ".rela.dyn", ".rela.plt"]
    names += [".dynamic", ".gnu.version_r", ".gnu.version_d"]
    headers = [section_header(library, name) for name in names]
    parts = [(header.sh_offset, header.sh_size) for header in headers]
    for kind in ("PT_LOAD", "PT_DYNAMIC", "PT_GNU_RELRO"):
        parts += [(offset, 56) for offset, _ in segment_headers(library, kind)]
    return [(0, 64), *parts]


def damaged(data, parts, chance):
    start, size = chance.choice(parts)
    place = start + chance.randrange(size)
    match chance.choice(["bit", "bit", "byte", "zeros", "cut"]):
        case "bit":
            patch = bytes([data[place] ^ 1 << chance.randrange(8)])
        case "byte":
            patch = chance.randbytes(1)
        case "zeros":
            patch = bytes(chance.choice([4, 8, 64, 512]))
        case "cut":
            return data[: chance.randrange(len(data))]
    return data[:place] + patch + data[place + len(patch) :]


# The last two give a segment of 700 GB, and a libc.so.4.
@pytest.mark.parametrize(
    "seeds", [[*range(150), 1638, 2277], pytest.param(range(3000), marks=pytest.mark.slow)]
)
def test_whatever_damage_the_loader_refuses_the_audit_refuses(lib, opener, seeds):
    source = 'int puts(const char *); int count; int %s(void) { return puts("") + count + %s; }'
    bottom = make_library(
        lib / "libbottom.so", source=source % ("f", 0), version_script="BOTTOM_1 { f; count; };"
    )
    top = make_library(
        lib / "libtop.so",
        source="int f(void);" + source % ("g", "f()"),
        version_script="TOP_1 { g; count; };",
        needs=[bottom],
        rpath="$ORIGIN",
    )
    prefix = install(lib.parent, depends=[f"__glibc >={os.confstr('CS_GNU_LIBC_VERSION')[6:]}"])
    assert (load(opener, top), summary(run_audit(prefix))) == (0, [])
    victims = [(path, path.read_bytes(), tables_of(path)) for path in (top, bottom)]
    refused, missed = 0, []
    for seed in seeds:
        chance = random.Random(seed)
        path, original, parts = chance.choice(victims)
        path.write_bytes(damaged(original, parts, chance))
        # Only a hash can foresee every crash, and the record has none.
        result, is_refused = run_audit(prefix), load(opener, top) > 0
        refused += is_refused
        missed += [seed] if is_refused and result.passed else []
        path.write_bytes(original)
    assert (missed, refused > len(seeds) // 10) == ([], True)
