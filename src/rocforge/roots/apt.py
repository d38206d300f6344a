"""Asking a distribution's archive for versions and sources, without making a root."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.roots.apt_index import open_index
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system import download
from rocforge.system.process import Log


def available_versions(spec: RootSpec, names: Iterable[str], settings: Settings) -> dict[str, str]:
    """The versions that a root made now would get. Names that no repository has are left out."""
    names = list(names)
    log = Log.start(f"apt-{spec.suite}", settings)
    with open_index(spec, log, settings, Progress()) as index:
        policy = "\n".join(index.run("apt-cache", "policy", *names)) if names else ""
    found = re.findall(r"^(\S+):\n +Installed: .*\n +Candidate: (\d\S*)", policy, re.MULTILINE)
    return {name: version for name, version in found if name in names}


def fetch_source(
    suite: str,
    package: str,
    filename_glob: str,
    sha256: str,
    settings: Settings,
    progress: Progress,
) -> Path:
    """One file of a Debian source package, from whichever mirror apt would use."""
    if file := download.cached(sha256, settings):
        return file
    log = Log.start(f"source-{package}", settings)
    next_step = "Give the source yourself, with --source."
    with open_index(RootSpec("debian", suite, ()), log, settings, progress, "deb-src") as index:
        lines = index.run(
            "apt-get",
            *("source", "--print-uris", "--only-source", package),
            failure=f"Debian {suite} has no source of {package}",
            next_step=next_step,
        )
    files = re.findall(r"^'(\S+)' (\S+) ", "\n".join(lines), re.MULTILINE)
    for url, name in files:
        if fnmatchcase(name, filename_glob):
            return download.fetch(url, sha256, settings, progress, name)
    raise MachineError(
        f"Debian {suite}'s {package} has no {filename_glob}, only "
        f"{', '.join(name for _, name in files)}.",
        next_step,
    )
