"""Running files of PyTorch's own test suite, which the package holds in torch/test."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from rocforge.catalog.loading import load_catalog
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke.environment import TestEnvironment

QUICK = (
    "test_complex.py",
    "test_native_functions.py",
    "test_per_overload_api.py",
    "test_type_info.py",
)
"""Every smoke test runs these, which between them reach dtypes, NumPy and the dispatcher."""
LONG = ("test_autograd.py", "test_linalg.py", "test_nn.py", "test_torch.py")
LONG_ONES_NEED = ("hypothesis", "scipy")
SHIPPED = (*QUICK, *LONG, "autograd", "expect/TestAutograd*", "expect/TestTorch*")

_TITLE = "PyTorch's own tests"
_SECONDS_FOR_A_FILE = 4 * 3600


def checks(environment: TestEnvironment, folder: Path) -> Iterator[Outcome]:
    yield _run(_TITLE, environment, folder, QUICK)
    if environment.own_tests:
        yield from (_run(f"{_TITLE} in {name}", environment, folder, [name]) for name in LONG)


def _run(title: str, environment: TestEnvironment, folder: Path, names: Sequence[str]) -> Outcome:
    files = [folder / name for name in names if (folder / name).is_file()]
    if not files:
        # Whoever asks for the long ones by name must not be told that all is well.
        return Outcome(
            title, "skipped" if names is QUICK else "failed", f"there are none in {folder}"
        )
    script = shutil.copy(DATA / "recipes/pytorch/own_tests.py", environment.folder)
    result = environment.folder / f"{files[0].stem}.json"
    environment.run(
        *(environment.prefix / "bin/python", "-BI", script, result, *files),
        # The tests that start a Python of their own need the expecttest beside them too.
        env={**environment.activated, "PYTHONPATH": str(folder)},
        seconds=_SECONDS_FOR_A_FILE,
    )
    known = load_catalog().options["torch_known_failures"]
    return judge(title, json.loads(result.read_text()), known)


def judge(title: str, result: Mapping[str, Any], known: Mapping[str, str]) -> Outcome:
    """Pass if tests ran, and a pattern in `known` gives a reason for each that failed."""
    reasons = {
        test: next((known[pattern] for pattern in known if fnmatchcase(test, pattern)), None)
        for test in result["failed"]
    }
    if unexplained := [test for test, reason in reasons.items() if not reason]:
        named = "; ".join(f"{test}: {result['failed'][test][:200]}" for test in unexplained)
        return Outcome(title, "failed", f"{len(unexplained)} of {result['ran']} failed: {named}")
    explained = (f" {count} failed: {why}" for why, count in Counter(reasons.values()).items())
    detail = f"{result['ran'] - len(reasons)} passed.{''.join(explained)}".removesuffix(".")
    return Outcome(title, "passed" if result["ran"] else "failed", detail)
