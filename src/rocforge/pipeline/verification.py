"""Proving a build: each set of packages is installed, audited and smoke-tested."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocforge.catalog.model import Profile
from rocforge.catalog.targets import set_label
from rocforge.channel.records import SUBDIR
from rocforge.channel.repodata import REPODATA, records_in
from rocforge.channel.solver import Solver
from rocforge.errors import CheckFailedError
from rocforge.progress import Progress
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import Graph
from rocforge.resolve.request import TargetSet
from rocforge.settings import Settings
from rocforge.system.cache import remove_tree
from rocforge.verify.audit import audit
from rocforge.verify.report import Finding, Outcome, Report
from rocforge.verify.smoke import TestedProduct, require_passed, smoke_test
from rocforge.verify.smoke.environment import TestEnvironment, create_test_environment

_NOTHING_ADDED = "Nothing was added to the channel."


def prove(
    graph: Graph,
    recipes: Sequence[Recipe],
    channel: Path,
    folder: Path,
    settings: Settings,
    progress: Progress,
) -> dict[str, Report]:
    """Reports by file name. Raises if anything fails, so there are no failing ones."""
    reports: dict[str, Report] = {}
    for targets in graph.platform.target_sets:
        for python in graph.root.pythons or [None]:
            members = [
                recipe
                for recipe in recipes
                if recipe.targets in (None, targets)
                and recipe.python in (None, python)
                and not recipe.required_gpu
            ]
            title = ", ".join(filter(None, [set_label(targets), python and f"Python {python}"]))
            with progress.step(f"Testing the packages for {title}"):
                room = create_test_environment(
                    [recipe.spec for recipe in members],
                    channel,
                    graph.platform.supplier,
                    graph.platform.system,
                    folder,
                    settings,
                    progress,
                )
                reports = _prove_set(graph, members, targets, room, progress) | reports
                remove_tree(folder)
    return reports | verify_choices(recipes, reports, channel, settings)


def verify_choices(
    recipes: Sequence[Recipe], proven: Mapping[str, Report], channel: Path, settings: Settings
) -> dict[str, Report]:
    """Metapackages that need a GPU rule each other out, so each is solved for as if it had one."""
    choices = [recipe for recipe in recipes if recipe.required_gpu]
    records = records_in(json.loads((channel / SUBDIR / REPODATA).read_bytes()))
    solutions = Solver(settings).solve(records, [recipe.file_name for recipe in choices])
    for file, problem in solutions.problems.items():
        raise CheckFailedError(f"{file} cannot be installed:\n{problem}", _NOTHING_ADDED)
    reports = {}
    for recipe in choices:
        brought = solutions.files[recipe.file_name]
        pytorch = next(proven[file] for file in brought if records[file]["name"] == "pytorch")
        solved = Outcome("solve", "passed", f"with its GPU it brings {pytorch.file}")
        reports[recipe.file_name] = replace(
            pytorch,
            file=recipe.file_name,
            sha256=records[recipe.file_name]["sha256"],
            profile=_profile(recipe.provenance),
            findings=(),
            outcomes=(solved, *pytorch.outcomes),
        )
    return reports


def _prove_set(
    graph: Graph,
    members: Sequence[Recipe],
    targets: TargetSet,
    room: TestEnvironment,
    progress: Progress,
) -> dict[str, Report]:
    result = audit([room.prefix], targets)
    for finding in result.findings:
        progress.note(f"    audit {finding.severity}: {finding.file}: {finding.message}")
    if not result.passed:
        raise CheckFailedError("The packages failed the audit.", _NOTHING_ADDED)
    progress.note(f"    passed   audit: every layer serves {', '.join(map(str, result.targets))}")

    subjects = [
        TestedProduct(node.name, node.version, graph.platform.rocm, targets)
        for node in graph.products
    ]
    outcomes = smoke_test(room, subjects, targets, progress)
    require_passed(outcomes, _NOTHING_ADDED)
    served = tuple(map(str, result.targets))
    return {
        recipe.file_name: _report(graph, recipe, room, served, result.findings, outcomes)
        for recipe in members
    }


def _report(
    graph: Graph,
    recipe: Recipe,
    room: TestEnvironment,
    served: tuple[str, ...],
    findings: Sequence[Finding],
    outcomes: Sequence[Outcome],
) -> Report:
    installed = room.packages[recipe.name]
    of_one_release = (
        graph.platform.rocm.tag in recipe.build or recipe.version == graph.platform.rocm.release
    )
    if recipe.is_metapackage and not of_one_release:
        outcomes = [Outcome("install", "passed", "installed with the packages that need it")]
    return Report(
        file=recipe.file_name,
        sha256=installed.sha256,
        rocm=graph.platform.rocm.release if of_one_release else None,
        profile=_profile(recipe.provenance),
        targets=served if recipe.targets else (),
        findings=tuple(f for f in findings if installed.holds(f.file)),
        outcomes=tuple(outcomes),
    )


def _profile(provenance: Mapping[str, str]) -> str:
    return str(provenance.get("profile", Profile.RELEASE))
