"""Reports as they are stored, and as a tool or a person may have changed them."""

import json

import pytest

from rocforge.verify.report import Outcome, Report, report_path
from support.packages import make_package

OUTCOMES = (
    Outcome("load", "passed", "3 libraries"),
    Outcome("MAGMA GEMM", "passed", "launched gemm", "dry-run", "gfx1100"),
    Outcome("MAGMA on the dry-run GPU", "not run", "it cannot start", "dry-run", "gfx90a"),
)
REPORT = Report("a-1-0.conda", "0" * 64, "6.4", "release", ("gfx1100",), (), OUTCOMES)
PASSED = {"check": "load", "status": "passed", "detail": ""}


def test_a_report_is_read_as_it_was_written():
    assert Report.from_json(REPORT.to_json(), "here") == REPORT


def test_checks_that_were_not_run_do_not_make_a_pass():
    assert REPORT.smoke_passed
    assert not Report("a", "0", None, "release", (), (), OUTCOMES[2:]).smoke_passed


def test_format_1_is_read_and_its_gemm_ran_on_a_real_gpu():
    outcomes = [PASSED, PASSED | {"check": "GEMM on a GPU"}]
    stored = json.loads(REPORT.to_json()) | {"format": 1}
    stored["smoke"] = {"passed": True, "outcomes": outcomes}
    report = Report.from_json(json.dumps(stored), "here")
    assert [outcome.ran_on for outcome in report.outcomes] == [None, "gpu"]


@pytest.mark.parametrize(
    ("part", "key", "value", "message"),
    [
        ("smoke", "passed", False, "says that the smoke test failed"),
        ("audit", "passed", False, "says that the audit failed"),
        ("audit", "passed", "false", "$.audit.passed"),
        ("smoke", "outcomes", [PASSED, PASSED | {"status": "FAILED"}], "'FAILED'"),
        ("smoke", "outcomes", [PASSED, PASSED | {"status": "failed"}], "results say otherwise"),
        (
            "audit",
            "findings",
            [{"check": "", "severity": "ERROR", "file": "", "message": ""}],
            "'ERROR'",
        ),
        (None, "rocm", "6.x", "$.rocm"),
        (None, "format", 99, "a newer rocforge"),
    ],
)
def test_a_doubtful_report_is_refused_before_the_channel_changes(
    cli, tmp_path, part, key, value, message
):
    good, bad = (make_package(tmp_path / "output", name) for name in ("good", "bad"))
    stored = json.loads(report_path(bad).read_text())
    (stored[part] if part else stored)[key] = value
    report_path(bad).write_text(json.dumps(stored))
    code, _, error = cli("publish", good, bad, "--to", tmp_path / "channel")
    assert code == 2
    assert message in error
    assert not (tmp_path / "channel").exists()
