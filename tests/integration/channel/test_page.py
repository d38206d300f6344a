import base64
import hashlib
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest

from rocforge.channel.index import Index, Section
from rocforge.channel.page import render_page
from rocforge.verify.report import Finding, Outcome
from support.conda_client import conda_install
from support.packages import change_report

HOSTILE = "</td><script>alert(1)</script><img src=x onerror=\"alert('&')\">{{ 7*7 }}"


class Page(HTMLParser):
    """The page's elements in order, each as [tag, attributes, text]."""

    def __init__(self, text):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append([tag, dict(attrs), ""])
        if tag not in ("meta", "link"):
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        for element in self._open:
            element[2] += data

    def texts(self, wanted):
        return [text.strip() for tag, _, text in self.elements if tag == wanted]

    @property
    def install_lines(self):
        return [shlex.split(text) for text in self.texts("code") if text.startswith("conda ")]


def page_of(folder):
    return Page(Path(folder.location, "index.html").read_text())


def test_packages_stand_under_their_release_and_gpu(folder, stack, package, ok):
    old, new = stack("5.7"), stack("6.4", "gfx1100")
    change_report(
        old["magma"],
        findings=(Finding("ids", "warning", "lib/libdrm.so", "looks in /usr"),),
        outcomes=(Outcome("load", "passed", ""), Outcome("gpu", "skipped", "no GPU")),
    )
    ok("publish", *old.values(), *new.values(), "--to", folder)
    ok("publish", package("a", profile="quick"), "--to", folder, "--label=nightly", "--allow-quick")
    page = page_of(folder)
    assert [text for tag, _, text in page.elements if tag in ("h2", "h3")] == [
        *("ROCm 6.4 stable", "gfx1100", "No GPU code"),
        *("ROCm 5.7 stable", "gfx90a", "No GPU code"),
        *("Every release stable", "No GPU code"),
        *("ROCm 5.7 nightly", "No GPU code"),
    ]
    (row,) = (text for text in page.texts("tr") if text.startswith("magma-rocm5.7"))
    assert f"{old['magma'].stat().st_size / 1000:.1f} kB" in row
    assert "passed, 1 warning" in row
    assert "1 check passed, 1 skipped" in row
    assert "quick build" in page.texts("span")
    links = [attrs["href"] for tag, attrs, _ in page.elements if tag == "a"]
    files = [link for link in links if not link.startswith("#")]
    assert set(files) == {key for key in folder.files() if ".conda" in key}


@pytest.mark.real
def test_a_gpus_install_line_works(folder, stack, ok, conda_forge, settings, tmp_path):
    wanted = stack("5.7", "gfx90a")
    others = [*stack("5.7", "gfx1100").values(), *stack("6.4", pytorch="2.6.0").values()]
    ok("publish", *wanted.values(), *others, "--to", folder)
    choice = {"rocm-gfx90a", "rocforge-release=5.7"}
    (line,) = (words for words in page_of(folder).install_lines if choice <= set(words))
    assert line[:6] == ["conda", "install", "-c", folder.location, "-c", "conda-forge"]
    installed = conda_install(
        tmp_path / "user", [line[3], conda_forge], line[6:], settings, CONDA_OVERRIDE_GLIBC="2.38"
    )
    assert installed == {"libblas-3.9-0.conda", *(path.name for path in wanted.values())}


def test_metadata_stays_text():
    def page(text):
        proof = {"rocm": "5.7", "targets": [text], "warnings": 1, "first_warnings": [text]}
        record = dict.fromkeys(("name", "version", "build", "license"), text)
        index = Index(Section(), {"a-1-0.conda": record | {"size": 1, "rocforge": proof}})
        return Page(render_page([index], lambda _: text))

    hostile, plain = page(HOSTILE), page("plain")
    assert [element[:2] for element in hostile.elements] == [e[:2] for e in plain.elements]
    assert hostile.texts("h3") == hostile.texts("li") == hostile.texts("b") == [HOSTILE]
    spec = "=".join([HOSTILE] * 3)
    assert hostile.install_lines[-1] == [
        "conda",
        "install",
        "-c",
        HOSTILE,
        "-c",
        "conda-forge",
        spec,
    ]


def test_only_the_pages_own_script_may_run():
    page = Page(render_page([], str))
    (script,) = (text for tag, _, text in page.elements if tag == "script")
    (policy,) = (attrs["content"] for _, attrs, _ in page.elements if "http-equiv" in attrs)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert policy.startswith("default-src 'none'")
    assert policy.endswith(f"script-src 'sha256-{digest}'")


def test_publishing_again_mends_a_page_that_a_kill_left_behind(folder, package, ok):
    ok("publish", package("a"), "--to", folder)
    Path(folder.location, "index.html").write_text(render_page([], str))
    ok("publish", package("a"), "--to", folder)
    assert page_of(folder).texts("b") == ["a"]


def test_somebody_elses_page_is_kept(folder, package, cli):
    Path(folder.location).mkdir()
    Path(folder.location, "index.html").write_text("<h1>Our lab</h1>")
    code, _, err = cli("publish", package("a"), "--to", folder)
    assert (code, page_of(folder).texts("h1")) == (0, ["Our lab"])
    assert "index.html is not ours" in err
