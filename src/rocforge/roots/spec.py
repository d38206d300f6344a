"""What a build root is to be made of."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rocforge.errors import InputError
from rocforge.files import sha256_of

_NAME = re.compile(r"[a-z0-9][a-z0-9.+-]*")
_PACKAGE = re.compile(rf"{_NAME.pattern}(=[\w.+~:*-]+)?", re.ASCII)

BASE_PACKAGES = (
    *("base-files", "bash", "coreutils", "dash", "debianutils", "diffutils", "findutils"),
    *("grep", "gzip", "libc-bin", "mawk", "sed", "tar"),
)
"""Every root has these, because Debian's packages use them without depending on them."""


@dataclass(frozen=True)
class Repository:
    """An apt repository whose packages win over the distribution's own of the same name."""

    url: str
    suite: str
    components: tuple[str, ...]
    key: Path
    """The OpenPGP public key that must have signed it, armoured or not."""
    fingerprints: tuple[str, ...] = ()
    """The keys in that file that count. By default all of them do."""

    @property
    def identity(self) -> tuple[str, ...]:
        """Values that differ between repositories, but not between mirrors of one.

        AMD serves every release under one key and suite, and they differ only in the URL's end:
        `apt/5.4.2`, or `5.4.2/ubuntu`.
        """
        ending = self.url.partition("://")[2].rstrip("/").split("/")[1:][-2:]
        return ("/".join(ending), self.suite, *self.components, sha256_of(self.key))


@dataclass(frozen=True)
class RootSpec:
    distribution: Literal["debian", "ubuntu"]
    suite: str
    """Debian's `experimental` stands for sid with the ROCm packages of experimental."""
    packages: tuple[str, ...]
    """Each is NAME or NAME=VERSION."""
    repositories: tuple[Repository, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """The symlinks that the repositories' maintainer scripts would make, each with its target."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.suite):
            raise InputError(f"{self.suite!r} is not a suite.", "Name one like trixie or jammy.")
        for package in self.packages:
            if not _PACKAGE.fullmatch(package):
                raise InputError(f"{package!r} is not a package.", "Write NAME or NAME=VERSION.")

    @property
    def all_packages(self) -> list[str]:
        return sorted({*BASE_PACKAGES, *self.packages})
