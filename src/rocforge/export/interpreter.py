"""A Python with pip for testing a wheel, and the wheels of what that needs."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

from rocforge.catalog.model import Supplier
from rocforge.pipeline.package_info import PackageInfo
from rocforge.progress import Progress
from rocforge.roots.apt import available_versions
from rocforge.settings import Settings
from rocforge.suppliers.base import SYSTEM_PATH, root_spec
from rocforge.system.conda import create_environment
from rocforge.system.host import host_glibc
from rocforge.system.process import Log
from rocforge.verify.smoke.environment import TestEnvironment, clean_system, dry_run_for


def install_wheel(
    wheel: Path,
    requirements: Iterable[Requirement],
    built: PackageInfo,
    folder: Path,
    settings: Settings,
    progress: Progress,
) -> tuple[TestEnvironment, str]:
    """Return the environment into which pip has installed it, and whose Python that has.

    It is the system's own, unless the system has none of that version.
    """
    python, prefix = f"python{built.python}", folder / "prefix"
    if built.supplier is Supplier.LOCAL:
        packages, is_native = [], bool(shutil.which(python, path=SYSTEM_PATH))
    else:
        spec = root_spec(built.system, [])
        packages = list(available_versions(spec, [f"{python}-venv"], settings))
        is_native = bool(packages)
    sandbox, glibc = clean_system(built.supplier, built.system, settings, progress, packages)

    programs, wheelhouse = folder / "programs", folder / "wheelhouse"
    for made in (programs, wheelhouse):
        made.mkdir(parents=True)
    needs = _download(requirements, str(built.python), glibc or host_glibc(), wheelhouse, settings)
    setting_up = TestEnvironment(wheel.parent, folder, sandbox)
    if is_native:
        setting_up.run(python, "-m", "venv", prefix, env={"PATH": SYSTEM_PATH})
    else:
        specs = [f"python {built.python}.*", "pip"]
        create_environment(prefix, specs, ["conda-forge"], settings, glibc=glibc)
    offline = ["--isolated", "install", "--no-index", "--no-compile", f"--find-links={wheelhouse}"]
    setting_up.run(prefix / "bin/python", "-m", "pip", *offline, wheel, *needs)
    whose = "the system's" if is_native else "conda-forge's"
    environment = TestEnvironment(prefix, programs, sandbox, dry_run=dry_run_for(built.supplier))
    return environment, f"{whose} Python {built.python}"


def _download(
    requirements: Iterable[Requirement], python: str, glibc: str, folder: Path, settings: Settings
) -> list[str]:
    """Out here, where pip knows the user's index. It would judge markers by the wrong Python."""
    there = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    needs = [
        f"{need.name}{need.specifier}"
        for need in requirements
        if not need.marker or need.marker.evaluate(there)
    ]
    platforms = [f"manylinux_2_{minor}" for minor in range(17, int(glibc.split(".")[1]) + 1)]
    options = [f"--platform={name}_x86_64" for name in (*platforms, "manylinux2014")]
    options += [f"--python-version={python}", "--only-binary=:all:", f"--dest={folder}"]
    Log.start("export-requirements", settings).run(
        [sys.executable, "-m", "pip", "download", *options, "--", *needs],
        failure="pip could not download what the wheel's test needs",
        next_step="If the package index is out of reach, set PIP_INDEX_URL to a mirror.",
    )
    return needs
