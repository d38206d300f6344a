"""What a channel can install for a GPU. A solver has met every command that comes from here."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path

from rocforge.address import redact
from rocforge.catalog.cards import code_for
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.channel.index import Section
from rocforge.channel.stores import open_store
from rocforge.doctor.advice import Choice, install_command, selector_of
from rocforge.doctor.environment import PYTORCH
from rocforge.elf.glibc import dotted
from rocforge.errors import InputError, MachineError
from rocforge.files import user_path
from rocforge.output import Finding
from rocforge.resolve.identity import (
    GPU_MUTEX,
    RELEASE_MUTEX,
    hashed_set_label,
    is_borrowed,
    release_in,
    selected_gpu,
    set_label,
    without_release,
)
from rocforge.settings import Settings
from rocforge.system import conda

_FUTURE_GLIBC = "2.999"
_MOST_SETS_TRIED = 20_000


class Channel:
    def __init__(self, text: str, glibc: tuple[int, ...] | None, settings: Settings) -> None:
        self.address = _address(text)
        self._glibc = dotted(glibc) if glibc else None
        self._settings = settings
        self._failure: str | None = None
        """Why the channel or conda-forge could not be read."""
        self._chosen_files: set[str] = set()

    def choose(self, gpu: GpuTarget) -> Choice | None:
        if not (target := code_for(gpu, self._targets)):
            return None
        # A channel from rocforge 0.2 has no selectors for the cards that run another's code.
        selector = selector_of(gpu if selector_of(gpu) in self._builds else target)
        for package in self._products:
            if files := self._solve(package, selector):
                self._chosen_files.update(files)
                mutexes = (file for file in files if file.startswith(f"{RELEASE_MUTEX}-"))
                releases = tuple(file.rsplit("-", 2)[1] for file in mutexes)
                return Choice(target, selector, releases, package)
        return None

    def why_not(self, target: GpuTarget) -> str:
        if self._failure:
            return f"It is not known whether the channel serves {target}."
        if not code_for(target, self._targets) or not self._products:
            served = ", ".join(map(str, self._targets if self._products else ())) or "no GPU"
            return (
                f"The channel has no PyTorch or MAGMA for {target}; it serves {served}. "
                f"Ask its publisher for {target}, or build with --arch {target}."
            )
        selector = selector_of(target)
        if any(self._solve(package, selector, _FUTURE_GLIBC) for package in self._products):
            return (
                f"The channel's packages for {target} need a newer glibc than this system's "
                f"{self._glibc}. Use a newer system, or a container of one."
            )
        return (
            f"The channel has {selector}, but no PyTorch or MAGMA that can be installed with it. "
            "Tell its publisher."
        )

    def command_for_all(self, choices: Sequence[Choice]) -> str | None:
        package = choices[0].package
        for label in self._sets_that_hold([choice.target for choice in choices]):
            if self._solve(package, spec := f"{GPU_MUTEX}=*={label}"):
                return install_command(self.address, package, spec)
        return None

    def findings(self, choice: Choice | None) -> Iterator[Finding]:
        if not self._builds and not self._failure:
            self._failure = "It lists no packages."
        if self._failure:
            yield Finding(
                "channel",
                "error",
                redact(self.address),
                f"{self._failure} Check the address. If the channel has a folder for each "
                "release, name one, as in CHANNEL/rocm6.4.",
            )
        elif choice and choice.package != PYTORCH:
            message = f"It has no PyTorch to install for {choice.target}, only {choice.package}."
            yield Finding("channel", "warning", redact(self.address), message)
        for file in self._lost_files():
            message = "It is in the index, but is missing or has changed. Tell the publisher."
            yield Finding("channel", "error", file, message)

    def _lost_files(self) -> list[str]:
        """The solver reads only the index, and the install would fail on any of these."""
        if not self._chosen_files or not self.address.startswith(("/", "file:", "http")):
            return []
        store = open_store(self.address, self._settings)
        index = store.read(store.named or Section())
        listed = sorted(self._chosen_files & index.records.keys())
        return [file for file in listed if not store.has_package(index, file)]

    @cached_property
    def _builds(self) -> dict[str, set[str]]:
        """The build strings of each package."""
        builds: dict[str, set[str]] = {}
        try:
            files = conda.channel_files(self.address, self._settings)
        except MachineError as error:
            self._failure, files = _one_line(error), []
        for file in files:
            if match := re.fullmatch(r"(.+)-[^-]+-([^-]+)\.(?:conda|tar\.bz2)", file):
                builds.setdefault(match[1], set()).add(match[2])
        return builds

    @cached_property
    def _targets(self) -> tuple[GpuTarget, ...]:
        """The GPUs that it has code for. Others' selectors are built only for a substitute."""
        own = (name for name, builds in self._builds.items() if not all(map(is_borrowed, builds)))
        return sorted_targets(map(GpuTarget, filter(None, map(selected_gpu, own))))

    @cached_property
    def _products(self) -> list[str]:
        """PyTorch if the channel has it, and then each MAGMA from the newest release down."""
        releases = {name: release_in(name) for name in self._builds}
        magmas = [
            (rocm, n) for n, rocm in releases.items() if rocm and without_release(n) == "magma"
        ]
        newest_first = [name for _, name in sorted(magmas, reverse=True)]
        return [*({PYTORCH} & self._builds.keys()), *newest_first]

    def _sets_that_hold(self, targets: Sequence[GpuTarget]) -> Iterator[str]:
        """A wide set is named by a hash, so the sets of the channel's GPUs are tried in turn."""
        needed = sorted_targets(targets)
        rest = [target for target in self._targets if target not in needed]
        extras = (extra for n in range(len(rest), -1, -1) for extra in combinations(rest, n))
        for extra in islice(extras, _MOST_SETS_TRIED):
            labels = {set_label((*needed, *extra)), hashed_set_label((*needed, *extra))}
            yield from sorted(labels & self._builds.get(GPU_MUTEX, set()))

    def _solve(self, package: str, gpus: str, glibc: str | None = None) -> list[str]:
        """Return the files that the two specs would bring, or none if they cannot be met."""
        channels, glibc = [self.address, "conda-forge"], glibc or self._glibc
        try:
            return list(conda.solve([package, gpus], self._settings, glibc, channels))
        except conda.UnsolvableError:
            return []
        except MachineError as error:
            self._failure = _one_line(error)
            return []


def _address(text: str) -> str:
    """conda takes a bare word for the name of a public channel, so a folder is given in full."""
    text = text.strip()
    if not text:
        raise InputError("No channel was named.", "Give a URL or a folder, or leave out --channel.")
    if "://" in text:
        return text.removeprefix("anaconda://").rstrip("/")
    is_folder = text.startswith(("/", ".", "~")) or Path(text).is_dir()
    return str(user_path(text).resolve()) if is_folder else text


def _one_line(error: MachineError) -> str:
    return f"{redact(' '.join(error.cause.split())).rstrip('.')}."
