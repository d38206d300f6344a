"""Verifying conda packages: those of a build, or one that was built earlier or elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Self

from rocforge.builders.conda_build import BuildSite
from rocforge.catalog.loading import load_catalog
from rocforge.catalog.model import (
    Catalog,
    CxxAbi,
    ProductEntry,
    Profile,
    Supplier,
    System,
    apply_rules,
)
from rocforge.catalog.targets import GpuTarget
from rocforge.catalog.version import RocmVersion
from rocforge.channel.folder import add_to_folder
from rocforge.channel.records import (
    REPODATA,
    SUBDIR,
    exact_spec,
    read_about,
    read_record,
    records_in,
)
from rocforge.channel.series import needed_names
from rocforge.channel.solver import Solver
from rocforge.errors import CheckFailedError, InputError, MachineError
from rocforge.files import scratch_folder, sha256_of
from rocforge.products import SITE, Product, product_named
from rocforge.products.site import PROVENANCE_KEY
from rocforge.progress import Progress
from rocforge.recipe.doctor import PROGRAM, doctor_recipe
from rocforge.recipe.provenance import FORMAT
from rocforge.recipe.recipe import Recipe
from rocforge.resolve.graph import DEFAULT_TARGET, Graph, Node
from rocforge.resolve.identity import (
    GPU_MUTEX,
    RELEASE_MUTEX,
    is_borrowed,
    is_for_a_release,
    product_package,
    selector_package,
    set_label,
)
from rocforge.settings import Settings
from rocforge.system.archives import unpack
from rocforge.system.cache import in_use, remove_tree, workspace
from rocforge.system.host import host_system
from rocforge.verify.report import Outcome, Report, read_report, report_path, write_report
from rocforge.verify.smoke import (
    TestedProduct,
    Verification,
    libraries,
    old_glibc,
    run_suite,
    smoke_test,
    verify,
)
from rocforge.verify.smoke.environment import (
    Installed,
    ProgramFailedError,
    SmokeOptions,
    TestEnvironment,
    clean_system,
    create_test_environment,
    open_environment,
)


@dataclass(frozen=True)
class PackageInfo:
    """What a finished package says about itself."""

    path: Path
    spec: str
    depends: tuple[str, ...]
    supplier: Supplier
    system: System
    subject: TestedProduct
    """Its `product` is the component, which need not be a product."""
    number: int
    python: str | None
    profile: Profile
    cxx_abi: CxxAbi
    glibc_of_rocm: str | None
    """The floor of the ROCm packages under this one, where that is known."""
    stand_in: str = ""
    tested_with: Sequence[str] = ()
    """What the tests of a site's own recipe require."""

    @classmethod
    def read(cls, path: Path) -> Self:
        record = read_record(path)
        try:
            provenance = read_about(path)["extra"]["rocforge"]
            if provenance["format"] > FORMAT:
                raise InputError(f"{path.name} is from a newer rocforge.", "Upgrade rocforge.")
            rocm = RocmVersion.parse(provenance["rocm"])
            targets = [GpuTarget.parse(target) for target in provenance["targets"]]
            catalog, supplier = load_catalog(), Supplier(provenance["supplier"])
            unlisted = System(provenance["os"], family="", glibc="")
            system = catalog.systems.get(unlisted.name, unlisted)
            name, version = provenance["component"], record["version"]
            rules = catalog.rules_for(rocm, system, supplier, name, version)
            options = apply_rules(catalog.options, rules)
            # A package that records no floor is from before floors were lowered.
            release = catalog.release(rocm, supplier)
            site = provenance.get(PROVENANCE_KEY)
            return cls(
                path=path.resolve(),
                spec=exact_spec(record),
                depends=tuple(record["depends"]),
                supplier=supplier,
                system=system,
                subject=TestedProduct(name, version, rocm, targets, options, site and path),
                number=record["build_number"],
                python=provenance["python"],
                profile=Profile(provenance["profile"]),
                cxx_abi=CxxAbi(provenance.get("cxx_abi", CxxAbi.CXX11)),
                glibc_of_rocm=provenance.get("glibc_below", release and release.glibc),
                stand_in=provenance.get("stand_in") or "",
                tested_with=site["tested_with"] if site else (),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path.name} is not a library that `rocforge build` made.",
                "Name one such as magma-rocmX.Y; `rocforge audit` takes any package.",
            ) from error


def channel_of(package: Path, spare: Path) -> Path:
    """The channel that `package` lies in, or else one made at `spare` of the packages beside it."""
    if package.parent.name == SUBDIR and (package.parent / REPODATA).is_file():
        return package.parents[1]
    beside = defaultdict(list)
    for path in sorted(package.parent.glob("*-*-*.conda")):
        beside[path.name.rsplit("-", 2)[0]].append(path)
    needed = [package]
    for path in needed:  # The list grows by what each of its packages depends on.
        for name in needed_names(read_record(path)):
            needed += beside.pop(name, ())
    add_to_folder(spare, needed)
    return spare


_NOTHING_ADDED = "Nothing was added to the channel."
# A trial uses one core. More would only wait for the set that has every GPU, and tests each.
_MOST_AT_ONCE = 3
_DISK_FOR_A_TRIAL = 4 * 10**9


@dataclass(frozen=True)
class _Trial:
    """The packages for one set of GPUs and one Python, which are installed and tested together."""

    targets: tuple[GpuTarget, ...]
    python: str | None
    members: Sequence[Recipe]
    new: Sequence[Recipe]
    """The other members are audited with these, but are not smoke-tested again."""

    @property
    def title(self) -> str:
        python = f", Python {self.python}" if self.python else ""
        return f"Testing the packages for {set_label(self.targets)}{python}"


def verify_build(
    graph: Graph,
    recipes: Sequence[Recipe],
    verified: Mapping[str, Report],
    site: BuildSite,
    *,
    full_sweep: bool = False,
) -> dict[str, Report]:
    """Install and verify what is not among `verified`, and return all reports by file name.

    Any failure raises CheckFailedError, so all of the reports are passing ones.
    """
    reports, folder, called_off = dict(verified), site.workspace.folder, Event()
    if (doctor := doctor_recipe()) in recipes and doctor.file_name not in reports:
        package = site.channel / SUBDIR / doctor.file_name
        reports[doctor.file_name] = _verify_doctor(package, folder / "doctor")

    tested = [recipe for recipe in recipes if recipe != doctor and not _is_only_solved(recipe)]
    steps = {
        trial.title: partial(
            _run_trial, trial, graph, site, folder / f"test-{number}", full_sweep, called_off
        )
        for number, trial in enumerate(_trials(graph, tested, verified))
    }
    if steps:  # They share this root, and would wait for each other to make it.
        clean_system(graph.stack.supplier, graph.stack.system, site.settings, site.progress)
    fitting = max(shutil.disk_usage(folder).free // _DISK_FOR_A_TRIAL, 1)
    results = site.progress.steps_at_once(steps, min(site.jobs, fitting, _MOST_AT_ONCE), called_off)
    for report in chain.from_iterable(results):
        reports.setdefault(report.file, report)
    return verify_choices(recipes, reports, site.channel, site.settings) | reports


def _trials(graph: Graph, recipes: Sequence[Recipe], verified: Iterable[str]) -> Iterator[_Trial]:
    done = set(verified)
    for targets in graph.stack.target_sets:
        for python in graph.root.pythons or [None]:
            members = [
                recipe
                for recipe in recipes
                if recipe.targets in (None, targets) and recipe.python in (None, python)
            ]
            if new := [recipe for recipe in members if recipe.file_name not in done]:
                yield _Trial(targets, python, members, new)
                done.update(recipe.file_name for recipe in new if _is_a_tool(recipe.node))


def _run_trial(
    trial: _Trial,
    graph: Graph,
    site: BuildSite,
    folder: Path,
    full_sweep: bool,
    called_off: Event,
    progress: Progress,
) -> list[Report]:
    stack, new = graph.stack, trial.new
    tested_with = [spec for node in graph if node.product for spec in node.product.tested_with]
    specs = [*(recipe.spec for recipe in trial.members), *tested_with]
    environment = create_test_environment(
        specs, site.channel, stack.supplier, stack.system, folder, site.settings, progress
    )
    nodes = {recipe.node: site.channel / SUBDIR / recipe.file_name for recipe in new if recipe.node}
    result = _verify_installed(
        replace(environment, full_sweep=full_sweep, called_off=called_off),
        trial.targets,
        [_tested(node, package) for node, package in nodes.items() if node.product],
        {recipe.name: recipe.tests for recipe in new if recipe.tests},
        site.settings,
        progress,
        with_libraries=any(node.component.libraries or node.recipe for node in nodes),
        expects_gpu_code=any(node.info.gpu_code and not node.recipe for node in graph),
    )
    result.require_passed("The packages", _NOTHING_ADDED)
    remove_tree(folder)
    return [_report(each, stack.rocm, environment.packages[each.name], result) for each in new]


def _verify_doctor(package: Path, folder: Path) -> Report:
    """Any Python will do, so it runs on ours, which spares MAGMA's tests installing one."""
    unpack(package, folder, faithfully=True)
    (folder / "bin/python").symlink_to(sys.executable)
    command = [str(folder / PROGRAM), "--arch", str(DEFAULT_TARGET)]
    variables = {"PATH": os.defpath, "TMPDIR": str(folder)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    remove_tree(folder)
    if result.returncode or selector_package(DEFAULT_TARGET.processor) not in result.stdout:
        raise CheckFailedError(
            f"{package.name} does not work:\n{result.stdout}{result.stderr}", _NOTHING_ADDED
        )
    outcome = Outcome("doctor", "passed", f"it says what to install for {DEFAULT_TARGET}")
    return Report(package.name, sha256_of(package), None, Profile.RELEASE, (), (), (outcome,))


def _is_a_tool(node: Node | None) -> bool:
    """Whether this is a product, such as the compiler, that is the same over every set of GPUs."""
    return bool(node and node.product and not any(n.info.gpu_code for n in (node, *node.all_deps)))


def _tested(node: Node, package: Path) -> TestedProduct:
    site_package = package if node.recipe else None
    return TestedProduct(node.name, node.version, node.stack.rocm, (), node.options, site_package)


def verify_package(
    package: Path,
    options: SmokeOptions,
    settings: Settings,
    progress: Progress,
) -> Verification:
    """Install and verify a finished package, with what it needs from the packages beside it."""
    built = PackageInfo.read(package)
    catalog = load_catalog()
    product = catalog.products.get(built.subject.product)
    specs = [built.spec, *(product.tested_with if product else built.tested_with)]
    if options.own_tests:
        if not (built.python and product and product.own_tests_need is not None):
            having = [p.package for p in catalog.products.values() if p.own_tests_need is not None]
            raise InputError(
                f"{package.name} brings no tests of its own.",
                f"Name a {' or '.join(having)} package for --own-tests.",
            )
        specs += product.own_tests_need
    with in_use(settings), workspace(settings) as place, progress.step(f"Testing {package.name}"):
        environment = create_test_environment(
            specs,
            channel_of(built.path, place.folder / "channel"),
            built.supplier,
            built.system,
            place.folder / "test",
            settings,
            progress,
        )
        environment = options.applied_to(environment)
        products = [built.subject] if product or built.subject.site_package else []
        return _verify_installed(
            environment,
            built.subject.targets,
            products,
            {},
            settings,
            progress,
            expects_gpu_code=bool(built.subject.targets) and not built.subject.site_package,
        )


def report_to_record_in(package: Path) -> Report:
    """Return the package's report, or say before any test why it cannot take a verdict."""
    report = read_report(package)
    if not report or report.sha256 != read_record(package)["sha256"]:
        raise InputError(
            f"{package.name} has no report of its own beside it to record in.",
            f"Copy {report_path(package).name} from where the package came from.",
        )
    if not os.access(package.parent, os.W_OK):
        raise InputError(f"Cannot write in {package.parent}.", "Test a copy of that folder.")
    return report


def record_verdict(package: Path, result: Verification) -> str:
    """Put the outcomes on a real GPU into the package's report, and return that GPU's name."""
    on_gpu = [outcome for outcome in result.outcomes if outcome.real_gpu]
    if not on_gpu:
        result.require_passed(package.name, "Nothing was recorded.")
        raise CheckFailedError(
            f"No GPU that {package.name} serves was found, so nothing was recorded.",
            "Run this on a machine with one, or reach one with --launcher.",
        )
    # A failure elsewhere may have cut the checks on the GPU short, so it counts too.
    on_gpu += [
        replace(outcome, ran_on="gpu", target=on_gpu[0].target)
        for outcome in result.outcomes
        if outcome.status == "failed" and not outcome.ran_on
    ]
    write_report(package, report_to_record_in(package).with_verdicts(on_gpu, datetime.now(UTC)))
    return str(on_gpu[0].real_gpu)


def verify_environment(
    prefix: Path, options: SmokeOptions, settings: Settings, progress: Progress
) -> list[Outcome]:
    """Run the checks of every library and product of ours that is installed in `prefix`."""
    with scratch_folder(settings.scratch) as folder:
        environment = options.applied_to(open_environment(prefix, folder))
        if not (libraries.packaged(environment) or (prefix / "bin/python").is_file()):
            raise InputError(
                f"{prefix} is not an environment with rocforge's packages.",
                "Name a package, or the folder of an environment that has one or PyTorch's wheel.",
            )
        if not (shutil.which("gcc") and shutil.which("g++")):
            raise MachineError("The checks are compiled with gcc and g++.", "Install both.")
        with progress.step(f"Testing {prefix}"):
            return run_suite("environment", _checks_of(environment), progress)


def _checks_of(environment: TestEnvironment) -> Iterator[Outcome]:
    catalog, packages = load_catalog(), environment.packages
    targets = libraries.GpuCode.of(libraries.packaged(environment)).targets
    checks = {}
    for product in catalog.products.values():
        if not (tested := _installed_product(environment, product, targets, catalog)):
            continue
        tools = [spec.split()[0] for spec in product.tested_with]
        if lacking := [name for name in tools if name not in packages]:
            reason = f"its checks need {' and '.join(lacking)} in the environment"
            checks[product.name] = iter([Outcome(product.name, "skipped", reason)])
        else:
            checks[product.name] = product_named(product.name).run_checks(environment, tested)
    if not (checks or libraries.packaged(environment)):
        raise ProgramFailedError("it has none of rocforge's libraries or products")
    yield from smoke_test(environment, targets, checks, {})


def _installed_product(
    environment: TestEnvironment,
    product: ProductEntry,
    targets: Sequence[GpuTarget],
    catalog: Catalog,
) -> TestedProduct | None:
    release = environment.packages.get(RELEASE_MUTEX)
    rocm = RocmVersion.parse(release.version) if release else None
    package = environment.packages.get(product_package(product, rocm)) if rocm else None
    find = getattr(product_named(product.name), "find_installed", None)
    if rocm and package and package.is_ours:
        version = package.version.partition("+")[0]
    elif find and (found := find(environment)):
        version, rocm, own_targets = found
        targets = targets or own_targets
    else:
        return None
    supplier = release.build if release else ""  # The mutex's build string is the supplier's name.
    rules = catalog.rules_for(rocm, host_system(catalog.systems), supplier, product.name, version)
    return TestedProduct(product.name, version, rocm, targets, apply_rules(catalog.options, rules))


def verify_choices(
    recipes: Sequence[Recipe], verified: Mapping[str, Report], channel: Path, settings: Settings
) -> dict[str, Report]:
    """Solve for each package that the tests did not install, as if on a machine with its GPU."""
    choices = list(filter(_is_only_solved, recipes))
    records = records_in(json.loads((channel / SUBDIR / REPODATA).read_bytes()))
    solutions = Solver(settings).solve(records, [recipe.file_name for recipe in choices])
    for file, problem in solutions.problems.items():
        raise CheckFailedError(f"{file} cannot be installed:\n{problem}", _NOTHING_ADDED)
    reports = {}
    for recipe in choices:
        brought = solutions.files[recipe.file_name]
        # The last to be built with the set's GPU code was tested together with all the rest.
        of_the_set = [r for r in recipes if r.targets and r.file_name in brought]
        with_code = [r for r in of_the_set if r.node]
        mutex = next(r for r in of_the_set if r.name == GPU_MUTEX)
        tested = verified[(with_code[-1] if with_code else mutex).file_name]
        solved = Outcome("solve", "passed", f"with its GPU it brings {tested.file}")
        reports[recipe.file_name] = replace(
            tested,
            file=recipe.file_name,
            sha256=records[recipe.file_name]["sha256"],
            profile=_profile(recipe.provenance),
            findings=(),
            stand_in="",  # A metapackage is the same file whatever it was tested with.
            outcomes=(solved, *tested.outcomes),
        )
    return reports


def _is_only_solved(recipe: Recipe) -> bool:
    """Metapackages that need a GPU rule each other out.

    The selector of a card that runs another's code would make ROCm mistake the GPU under test.
    """
    return bool(recipe.required_gpu) or is_borrowed(recipe.build)


def _verify_installed(
    environment: TestEnvironment,
    targets: Sequence[GpuTarget],
    products: Sequence[TestedProduct],
    recipe_tests: Mapping[str, Sequence[str]],
    settings: Settings,
    progress: Progress,
    *,
    with_libraries: bool = True,
    expects_gpu_code: bool = True,
) -> Verification:
    """A compiler has no GPU code, and a site's package may have it anywhere, or only call HIP."""
    holders = [] if expects_gpu_code else libraries.with_gpu_code(environment)
    in_libraries = expects_gpu_code or not set(holders).isdisjoint(libraries.packaged(environment))

    def test(served: Sequence[GpuTarget]) -> Iterator[Outcome]:
        gpus = served or targets
        checks = {
            tested.product: _module_of(tested).run_checks(
                environment, replace(tested, targets=gpus)
            )
            for tested in products
        }
        repeated = [partial(_on_old_glibc, replace(each, targets=gpus[:1])) for each in products]
        checks[old_glibc.TITLE] = old_glibc.checks(
            environment, libraries.packaged(environment), settings, progress, repeated
        )
        to_load = gpus if in_libraries else ()
        return smoke_test(environment, to_load, checks, recipe_tests, with_libraries=with_libraries)

    to_serve = targets if expects_gpu_code or holders else ()
    return verify(environment.prefix, to_serve, test, environment.folder, progress)


def _module_of(tested: TestedProduct) -> Product:
    return product_named(SITE if tested.site_package else tested.product)


def _on_old_glibc(tested: TestedProduct, environment: TestEnvironment) -> Iterator[Outcome]:
    return _module_of(tested).run_checks_on_old_glibc(environment, tested)


def _report(
    recipe: Recipe, rocm: RocmVersion, installed: Installed, result: Verification
) -> Report:
    outcomes = result.outcomes
    of_one_release = is_for_a_release(recipe.build) or recipe.version == rocm.release
    if recipe.is_metapackage and not of_one_release:
        outcomes = (Outcome("install", "passed", "installed with the packages that need it"),)
    return Report(
        file=recipe.file_name,
        sha256=installed.sha256,
        rocm=rocm.release if of_one_release else None,
        profile=_profile(recipe.provenance),
        targets=tuple(map(str, result.audit.targets or recipe.targets)) if recipe.targets else (),
        findings=tuple(f for f in result.audit.findings if installed.holds(f.file)),
        outcomes=outcomes,
        stand_in=recipe.node.stand_in if recipe.node else "",
    )


def _profile(provenance: Mapping[str, str]) -> str:
    return str(provenance.get("profile", Profile.RELEASE))
