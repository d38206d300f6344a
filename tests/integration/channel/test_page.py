import base64
import hashlib
import shlex
from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path

import pytest

from rocforge.catalog.version import RocmVersion
from rocforge.channel.index import Cause, Index, Section, Withdrawal
from rocforge.channel.offers import Offer, Wish, survey
from rocforge.channel.page import render_page
from rocforge.channel.solver import Solver
from rocforge.channel.stores import open_store
from rocforge.output import Finding
from rocforge.verify.report import Outcome, read_report, write_report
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


def offers_on(page):
    """The text of each offer, with single spaces, by (GPU, product, release)."""
    return {
        (attrs["data-gpu"], attrs["data-product"], attrs["data-release"]): " ".join(text.split())
        for tag, attrs, text in page.elements
        if tag == "section"
    }


def test_each_gpu_and_product_has_one_command_and_its_facts(folder, stack, package, ok):
    old, new = stack("5.7"), stack("6.4", "gfx1100")
    outcomes = (
        Outcome("load", "passed", ""),
        Outcome("gemm", "passed", "", "dry-run", "gfx90a"),
        Outcome("lu", "passed", "", "dry-run", "gfx90a"),
        Outcome("gemm", "passed", "", "emulator", "gfx1100"),
        Outcome("gemm", "skipped", "no GPU", "gpu", "gfx90a"),
    )
    warning = Finding("ids", "warning", "lib/libdrm.so", "looks in /usr")
    change_report(old["magma"], findings=(warning,), outcomes=outcomes)
    metapackage = package("pytorch-rocm", "6.4", depends=["pytorch"], rocm="6.4")
    change_report(new["magma"], profile="quick")
    ok("publish", *old.values(), "--to", folder)
    ok("publish", *new.values(), metapackage, "--to", folder, "--allow-quick", "--label=nightly")
    page = page_of(folder)
    offers = offers_on(page)
    assert list(offers) == [
        *(("gfx90a", product, "ROCm 5.7, stable") for product in ("magma", "pytorch")),
        *(("gfx1100", product, "ROCm 6.4, nightly") for product in ("magma", "pytorch")),
    ]
    magma, _, _, pytorch = offers.values()
    size = sum(path.stat().st_size for role, path in old.items() if role != "pytorch")
    for fact in (
        "-c conda-forge magma-rocm5.7 rocm-gfx90a",
        f"{size / 1000:.1f} kB from this channel",
        "glibc 2.38 or newer",
        "On a real GPU: not tested. On an emulator: not tested.",
        "On the dry-run GPU: 2 checks passed",
    ):
        assert fact in magma
    assert "-c conda-forge pytorch-rocm=6.4 rocm-gfx1100" in pytorch
    assert ("quick build" in pytorch, "quick build" in magma) == (True, False)
    assert "Radeon RX 7900 XTX (gfx1100)" in page.texts("option")
    assert "lib/libdrm.so: looks in /usr" in page.texts("li")
    links = {attrs["href"] for tag, attrs, _ in page.elements if tag == "a"}
    assert links == {key for key in folder.files() if ".conda" in key}


@pytest.mark.real
def test_the_command_installs_what_the_page_counted(
    folder, stack, ok, conda_forge, settings, tmp_path
):
    wanted = stack("5.7", "gfx90a")
    others = [*stack("6.4", pytorch="2.6.0").values()]
    others += stack("5.7", pytorch="2.1.0", magma="2.8.0").values()
    ok("publish", *wanted.values(), *others, "--to", folder)
    choice = {"pytorch", "rocm-gfx90a", "rocforge-release=5.7"}
    (line,) = (words for words in page_of(folder).install_lines if choice <= set(words))
    assert line[:8] == ["conda", "create", "-n", "rocm", "-c", "THIS_CHANNEL", "-c", "conda-forge"]
    installed = conda_install(
        tmp_path / "user",
        [str(folder), conda_forge],
        line[8:],
        settings,
        CONDA_OVERRIDE_GLIBC="2.38",
    )
    offers = survey(open_store(folder.location).read(Section()), Solver(settings)).offers
    (offer,) = (offer for offer in offers if set(offer.specs) == choice)
    assert installed - {"libblas-3.9-0.conda"} == offer.packages.keys()
    assert offer.packages.keys() == {path.name for path in wanted.values()}


def test_a_card_that_runs_anothers_code_has_its_own_command(folder, stack, package, ok):
    needs = {"depends": ["rocm-gfx * gfx1030"], "rocm": None, "targets": ["gfx1030"]}
    borrower = package("rocm-gfx1031", "1", "as_gfx1030", **needs)
    ok("publish", *stack("6.4", "gfx1030").values(), borrower, "--to", folder)
    offers = offers_on(page_of(folder))
    assert "magma-rocm6.4 rocm-gfx1031" in offers["gfx1031", "magma", "ROCm 6.4, stable"]
    assert {gpu for gpu, _, _ in offers} == {"gfx1030", "gfx1031"}


def test_installed_sizes_and_a_real_cards_verdict_are_shown(folder, package, ok):
    library = package(
        "library", files={"lib/a": "a" * 7000, "lib/b": "b" * 500}, targets=["gfx90a"]
    )
    outcomes = [Outcome(check, "passed", "", "gpu", "gfx90a") for check in ("gemm", "lu")]
    day = datetime(2026, 3, 4, tzinfo=UTC)
    write_report(library, read_report(library).with_verdicts(outcomes, day))
    ok("publish", library, "--to", folder)
    (offer,) = offers_on(page_of(folder)).values()
    assert "Installed 7.5 kB" in offer
    assert "On a real GPU: 2 checks passed on 2026-03-04." in offer


def test_pytorchs_checks_for_a_gpu_are_those_of_its_libtorch(folder, package, ok):
    launched = (Outcome("gemm", "passed", "", "dry-run", "gfx90a"),)
    libtorch = change_report(package("libtorch", targets=["gfx90a"]), outcomes=launched)
    ok("publish", libtorch, package("pytorch", depends=["libtorch"]), "--to", folder)
    offers = offers_on(page_of(folder))
    assert list(offers) == [("gfx90a", "pytorch", "ROCm 5.7, stable")]
    assert "On the dry-run GPU: 1 check passed" in offers["gfx90a", "pytorch", "ROCm 5.7, stable"]


def test_metadata_stays_text():
    def page(text):
        summary = {"rocm": "5.7", "targets": [text], "warnings": 1, "first_warnings": [text]}
        record = {"name": "a", "version": "1", "build": text, "license": text, "size": 1}
        record["rocforge"] = summary | {"smoke_passed": 1}
        odd = record | {"name": text, "version": text, "rocforge": {}}
        yanked = {"c-1-0.conda": Withdrawal(record, Cause.YANKED, reason=text)}
        index = Index(Section(), {"a-1-0.conda": record, "b-1-0.conda": odd}, withdrawn=yanked)
        wish = Wish("a", RocmVersion(5, 7), text, text)
        offer = Offer(Section(), wish, [f"a=1={text}"], {"a-1-0.conda": record})
        return Page(render_page([index], [offer], lambda _: text))

    hostile, plain = page(HOSTILE), page("plain")
    assert sorted(e[0] for e in hostile.elements) == sorted(e[0] for e in plain.elements)
    assert {HOSTILE, f"c-1-0.conda: {HOSTILE}"} < set(hostile.texts("li"))
    assert hostile.install_lines[0][5:] == [HOSTILE, "-c", "conda-forge", f"a=1={HOSTILE}"]


def test_only_the_pages_own_script_may_run():
    page = Page(render_page([], [], str))
    (script,) = (text for tag, _, text in page.elements if tag == "script")
    (policy,) = (attrs["content"] for _, attrs, _ in page.elements if "http-equiv" in attrs)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert policy.startswith("default-src 'none'")
    assert policy.endswith(f"script-src 'sha256-{digest}'")


def test_publishing_again_mends_a_page_that_a_kill_left_behind(folder, package, ok):
    ok("publish", package("a"), "--to", folder)
    Path(folder.location, "index.html").write_text(render_page([], [], str))
    ok("publish", package("a"), "--to", folder)
    assert page_of(folder).texts("b") == ["a"]


def test_somebody_elses_page_is_kept(folder, package, cli):
    Path(folder.location).mkdir()
    Path(folder.location, "index.html").write_text("<h1>Our lab</h1>")
    code, _, err = cli("publish", package("a"), "--to", folder)
    assert (code, page_of(folder).texts("h1")) == (0, ["Our lab"])
    assert "index.html is not ours" in err


def test_researchers_are_sent_to_the_doctor_once_the_channel_has_it(folder, stack, package, ok):
    ok("publish", *stack("5.7").values(), "--to", folder)
    assert "doctor" not in page_of(folder).texts("body")[0]
    ok("publish", package("rocforge-doctor", rocm=None), "--to", folder)
    assert "rocforge-doctor" in [words[-1] for words in page_of(folder).install_lines]
