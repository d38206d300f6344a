"""A file that a person saved gives the right result or a message, and never a traceback."""

import json
import random
import re
import subprocess

import pytest

from rocforge.catalog.loading import builtin_catalog, with_site_file
from rocforge.errors import RocforgeError
from rocforge.output import Finding
from rocforge.verify.report import Outcome, Report
from support.graphs import graph_of, recipes_for

PATCH = b"--- a/file\n+++ b/file\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"
SITE = """\
format = 1
revision = 1
[[release]]
version = "7.9.1"
targets = "gfx942"
os = "ours"
glibc = "2.34"
sources = { magma = "ours" }
versions = { hip = "7.9" }
[system.ours]
family = "debian"
glibc = "2.35"
[source.magma.ours]
version = "2.9.9"
url = "https://site.test/magma.tar.gz"
rocm = ">=7"
patches = ["fix.patch"]
[component.tracer]
summary = "Ours"
licence = "MIT"
libraries = ["libtracer.so"]
needs = ["hip"]
data = { "lib/tracer" = ["tracer"] }
[gpu."gfx1370"]
cards = ["Instinct MI990"]
rocm = ">=7.9"
[[rule]]
name = "ours"
reason = "Our compiler needs this."
product = ["magma"]
version = ">=2.9.9"
rocm = ">=7"
set.patches = ["fix.patch"]
set.needs.magma = ["tracer"]
set.links.magma = ["libx.so"]
set.links.tracer = ["libx.so"]
set.from_conda."libx.so" = "x >=1"
set.private."liby.so" = "y"
set.build_tools = ["make"]
set.cmake_options.LEVEL = "3"
"""
ODD_TEXTS = ["", " ", "x", "a b\\nc", "\\u0000", "~nouser", "{{", "1.", "../..", "===x", "\\u0663"]
ODD_VALUES = [*(f'"{text}"' for text in ODD_TEXTS), "1", "-1", "1.5", "true", "[]", "[1]", "{}"]
ODD_VALUES += ['["x"]', "{ a = 1 }", "2024-01-01", "9" * 30]


@pytest.mark.parametrize(
    ("patch", "before", "after"),
    [
        (PATCH.replace(b"\n", b"\r\n"), b"one\ntwo\n", b"one\nthree\n"),
        (b"\xef\xbb\xbf" + PATCH[:-1], b"one\ntwo\n", b"one\nthree\n"),
        (re.sub(rb"(one|two|three)\n", rb"\1\r\n", PATCH), b"one\r\ntwo\r\n", b"one\r\nthree\r\n"),
    ],
)
def test_a_patch_applies_however_it_was_saved(tmp_path, patch, before, after):
    (tmp_path / "file").write_bytes(before)
    (tmp_path / "fix.patch").write_bytes(patch)
    recipe = recipes_for(graph_of("5.4", patches=(tmp_path / "fix.patch",)))[-1]
    (text,) = (content for name, content in recipe.files.items() if name.endswith("-fix.patch"))
    subprocess.run(["git", "apply"], input=text, cwd=tmp_path, check=True)
    assert (tmp_path / "file").read_bytes() == after


def changed_sites():
    for value in re.finditer(r"(?m)(?<= = ).*$|\"[^\"\n]*\"", SITE):
        yield from (SITE[: value.start()] + odd + SITE[value.end() :] for odd in ODD_VALUES)
    for string in re.finditer(r"\"[^\"\n]*\"", SITE):
        yield from (SITE[: string.start()] + f'"{t}"' + SITE[string.end() :] for t in ODD_TEXTS)
    yield from (SITE.replace(line, "", 1) for line in SITE.splitlines(keepends=True))


@pytest.mark.parametrize("share", [25, pytest.param(1, marks=pytest.mark.slow)])
def test_any_value_in_a_site_file(tmp_path, share):
    (tmp_path / "fix.patch").write_bytes(PATCH)

    def render(text):
        (tmp_path / "site.toml").write_text(text)
        catalog = with_site_file(builtin_catalog(), tmp_path / "site.toml")
        return recipes_for(graph_of("7.9", arch="gfx942", catalog=catalog))

    assert "rocforge-tracer" in [recipe.name for recipe in render(SITE)]
    sites, faults = sorted(set(changed_sites())), []
    for text in random.Random(0).sample(sites, len(sites) // share):
        try:
            render(text)
        except RocforgeError:
            pass
        except Exception as error:
            faults.append(f"{set(text.splitlines()) - set(SITE.splitlines())}: {error!r:.90}")
    assert not faults, "\n".join(sorted(faults))


REPORT = Report(
    file="a-1-0.conda",
    sha256="0" * 64,
    rocm="6.4",
    profile="release",
    targets=("gfx90a",),
    findings=(Finding("glibc", "warning", "lib/a.so", "It is new."),),
    outcomes=(Outcome("load", "passed", ""),),
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_report_that_an_editor_saved_is_the_same(encoding):
    assert Report.from_json(REPORT.to_json().replace("\n", "\r\n").encode(encoding), "r") == REPORT


def test_a_mistyped_profile_is_not_taken_for_a_release():
    with pytest.raises(RocforgeError, match="profile"):
        Report.from_json(REPORT.to_json().replace("release", "Quick"), "r")


def test_any_value_in_a_report():
    text, refused = REPORT.to_json(), 0
    for value in re.finditer(r"\"[^\"]*\"|true|null|\d+", text):
        for odd in ("", "x", None, -1, 1e400, [], {}, [[]], False, "\ud800"):
            try:
                Report.from_json(text[: value.start()] + json.dumps(odd) + text[value.end() :], "r")
            except RocforgeError:
                refused += 1
    assert refused > 200
