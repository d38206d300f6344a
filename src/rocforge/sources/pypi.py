"""Fetching a project's files from PyPI, or from the mirror of it that pip is set to use."""

import html
import re
import sys
from pathlib import Path
from urllib.parse import urldefrag, urljoin

from packaging.utils import canonicalize_name

from rocforge.address import Address
from rocforge.catalog.model import Source
from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.download import fetch
from rocforge.system.process import Log

_WHEEL_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
_USE_A_MIRROR = "If PyPI is out of reach, set PIP_INDEX_URL to a mirror."
# No command of pip's prints the index that results from its files, its variables and its default.
_PRINT_INDEX = """\
from pip._internal.commands import create_command
print(create_command("download").parse_args([])[0].index_url)
"""


def download_wheel(source: Source, python: str, folder: Path, settings: Settings) -> None:
    requirements, sha256 = folder / "requirements.txt", source.wheels[python].lower()
    requirements.write_text(f"{source.pypi}=={source.version} --hash=sha256:{sha256}\n")
    Log.start(f"source-{source.pypi}", settings).run(
        [
            *(sys.executable, "-m", "pip", "download", "--no-cache-dir", "--no-deps"),
            *("--only-binary=:all:", f"--python-version={python}"),
            *(f"--platform={tag}" for tag in _WHEEL_PLATFORMS),
            *("--requirement", requirements, "--dest", folder),
        ],
        failure=f"Could not fetch {source}",
        next_step=_USE_A_MIRROR,
        connects=True,
    )


def fetch_archive(source: Source, settings: Settings, progress: Progress) -> Path:
    """Fetch a source archive. `pip download` would run its setup.py, and all that it imports."""
    from rocforge.system.http import Client

    *_, index = Log.start(f"source-{source.pypi}", settings).run(
        [sys.executable, "-c", _PRINT_INDEX], failure="Could not read pip's settings"
    )
    page = Address(index) / f"{canonicalize_name(str(source.pypi))}/"
    try:
        listing = Client(progress).read(page) or b""
    except MachineError as error:
        raise MachineError(f"Could not fetch {source}: {error.cause}", _USE_A_MIRROR) from error
    for link in re.findall(r"""href=["']([^"']+)""", listing.decode(errors="replace")):
        address = Address(urldefrag(urljoin(page.reveal(), html.unescape(link))).url)
        if address.name.endswith(f"-{source.version}.tar.gz"):
            return fetch(address, source.sha256, settings, progress)
    raise MachineError(f"{page} does not list {source}.", "Set PIP_INDEX_URL to a full mirror.")
