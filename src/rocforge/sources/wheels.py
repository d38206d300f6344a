"""Fetching a project's wheels with pip, which knows the index that this machine is set to use."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rocforge.catalog.model import Source
from rocforge.files import link_or_copy
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.process import Log

_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")


def fetch_wheels(
    source: Source, pythons: Sequence[str], settings: Settings, progress: Progress
) -> Path:
    """Return a folder that holds the source's wheel for each of `pythons`, and nothing else."""

    def gather(place: Path) -> None:
        for python in pythons:
            wheel = _wheel(source, python, settings, progress)
            link_or_copy(wheel, place / "source" / wheel.name)

    name = cache.digest(sorted(source.wheels[python] for python in pythons))
    return cache.ensure(settings.cache / "sources" / name, gather, progress) / "source"


def _wheel(source: Source, python: str, settings: Settings, progress: Progress) -> Path:
    sha256 = source.wheels[python].lower()

    def download(place: Path) -> None:
        requirements = place / "requirements.txt"
        requirements.write_text(f"{source.pypi}=={source.version} --hash=sha256:{sha256}\n")
        with progress.step(f"Fetching {source} for Python {python}"):
            Log.start(f"source-{source.pypi}", settings).run(
                [
                    *(sys.executable, "-m", "pip", "download", "--no-cache-dir", "--no-deps"),
                    *("--only-binary=:all:", f"--python-version={python}"),
                    *(f"--platform={platform}" for platform in _PLATFORMS),
                    *("--requirement", requirements, "--dest", place),
                ],
                failure=f"Could not fetch {source}",
                next_step="If PyPI is out of reach, set PIP_INDEX_URL to a mirror.",
            )

    folder = cache.ensure(settings.cache / "sources" / sha256, download, progress)
    return next(folder.glob("*.whl"))
