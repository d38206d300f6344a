"""The smoke test's run on glibc 2.28 really is on that glibc, and can fail."""

import pytest

from rocforge.progress import Progress
from rocforge.roots.sandbox import HostSandbox
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import old_glibc, run_suite
from rocforge.verify.smoke.environment import TestEnvironment
from support.elf import make_library
from support.glibc import library_that_imports

pytestmark = pytest.mark.real


@pytest.fixture
def library(tmp_path):
    (tmp_path / "prefix/lib").mkdir(parents=True)
    return tmp_path / "prefix/lib/libtested.so"


def outcomes(library, settings, *suites):
    environment = TestEnvironment(library.parents[1], library.parents[2], HostSandbox())
    checks = old_glibc.checks(environment, [library], settings, Progress(), suites)
    return run_suite(old_glibc.TITLE, checks, Progress())


def test_programs_are_compiled_by_the_old_gcc_and_run_on_the_old_glibc(library, settings, tmp_path):
    (source := tmp_path / "versions.c").write_text(
        "#include <gnu/libc-version.h>\n#include <stdio.h>\n"
        'int main() { printf("%d %s", __GNUC__, gnu_get_libc_version()); }'
    )

    def versions(environment):
        yield Outcome("versions", "passed", environment.run(environment.compile(source)))

    loaded, seen = outcomes(make_library(library), settings, versions)
    assert (loaded.check, loaded.status) == ("load on glibc 2.28", "passed")
    assert (seen.check, seen.detail) == ("versions on glibc 2.28", "9 2.28")


def test_a_newer_function_that_no_symbol_version_gives_away_fails(library, settings):
    source = "int gettid(void); int never_called(void) { return gettid(); }"
    (outcome,) = outcomes(make_library(library, source=source, flags=["-nostdlib"]), settings)
    assert outcome.status == "failed"
    assert "undefined symbol: gettid" in outcome.detail


def test_a_higher_floor_is_no_pass(library, settings):
    (outcome,) = outcomes(library_that_imports(library, {"2.33": ["stat"]}), settings)
    assert (outcome.status, outcome.detail) == ("skipped", "libtested.so needs glibc 2.33")
