"""Keeping only some GPUs' code in a library, or their files in a folder of kernel data."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from rocforge.catalog.optional import optional_library
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.drafts import draft_in
from rocforge.elf.bundles import bundles_of, serves
from rocforge.elf.compact import write_compacted
from rocforge.elf.fatbin import KEEP_WHOLE, Fatbin, read_fatbin, require_movable
from rocforge.elf.image import Image, open_image
from rocforge.elf.kernel_data import copy_kernel_data, files_under, is_needed, target_of
from rocforge.elf.linkage import is_elf
from rocforge.elf.offload import Bundle, Entry
from rocforge.elf.prune_checks import harm_done
from rocforge.elf.rebundle import Digests
from rocforge.elf.rewrite import rewrite
from rocforge.elf.soundness import require_sound
from rocforge.errors import InputError
from rocforge.ownership import files_in, have_same_content


@dataclass(frozen=True)
class Pruned:
    kept: tuple[GpuTarget, ...]
    dropped: tuple[GpuTarget, ...]
    size_before: int
    size_after: int


@dataclass
class Prune:
    """The step that keeps only the code that runs on `gpus`. It passes over a file with none."""

    gpus: Sequence[GpuTarget]
    _read: dict[Image, tuple[Fatbin, list[Digests]]] = field(default_factory=dict, init=False)
    """What `apply` found in a file, so that `verify` need not decompress it all again."""

    title = "Pruning"
    advice = KEEP_WHOLE

    def applies_to(self, source: Image) -> bool:
        offers = _offers(bundles_of(source))
        if offers:
            _require_served(source.file.name, offers, self.gpus)
        return bool(offers)

    def apply(self, source: Image, draft: Path) -> None:
        fatbin = read_fatbin(source)
        require_movable(fatbin)
        with draft.open("wb") as output:
            self._read[source] = fatbin, write_compacted(fatbin, self._choose, output)

    def verify(self, before: Image, after: Image) -> Iterator[str]:
        return harm_done(*self._read.pop(before), after)

    def _choose(self, bundle: Bundle) -> list[Entry]:
        return [entry for entry in bundle.entries if _is_wanted(entry.target, self.gpus)]


def prune_library(source: Path, destination: Path, gpus: Sequence[GpuTarget]) -> Pruned:
    """Write `source` with only the code that runs on `gpus`. `destination` may be `source`."""
    if destination.exists() and not destination.is_file():
        raise InputError(f"{destination} is not a regular file.", "Name the file to write.")
    with open_image(source) as image:
        require_sound(image)
        offers, size = _offers(bundles_of(image)), image.file.size
    _require_served(str(source), offers, gpus)
    rewrite(source, [Prune(gpus)], destination)
    return _outcome(chain(*offers), gpus, size, destination.stat().st_size)


def prune_folder(source: Path, destination: Path, gpus: Sequence[GpuTarget]) -> Pruned:
    """Copy a folder without other GPUs' kernel data, and prune each library in the copy."""
    if source.resolve() in destination.resolve().parents:
        raise InputError(f"{destination} is inside {source}.", "Name a folder outside it.")
    names = files_under(source)
    taken = InputError(f"{destination} already exists.", "Name a new or empty folder.")
    is_input = destination.resolve() == source.resolve()
    if is_input or destination.is_file() or not set(names).issuperset(files_in(destination)):
        raise taken
    data_targets = sorted_targets(filter(None, map(target_of, names)))
    libraries = {
        source.resolve() / name: offers
        for name in names
        if is_needed(name, gpus) and (offers := _offers_of_library(source / name))
    }
    if data_targets or not libraries:
        _require_served(str(source), [data_targets] if data_targets else [], gpus)

    def copy(original: Path, place: Path) -> None:
        if original in libraries:
            rewrite(original, [Prune(gpus)], place)
        else:
            shutil.copy(original, place)

    destination = destination.resolve()
    with draft_in(destination.parent) as draft:
        kept = copy_kernel_data(source, draft, gpus, copy)
        if not any(destination.glob("*")):
            draft.replace(destination)
        elif not have_same_content(draft, destination):  # else the same command has run before
            raise taken
    targets = chain(data_targets, *chain(*libraries.values()))
    return _outcome(targets, gpus, _total_size(source, names), _total_size(destination, kept))


def _offers(bundles: Iterable[Bundle]) -> list[Sequence[GpuTarget]]:
    """Return the targets of each bundle that has GPU code."""
    return [bundle.targets for bundle in bundles if bundle.has_device_code]


def _offers_of_library(path: Path) -> list[Sequence[GpuTarget]]:
    """Return nothing for a file that is not a linked library or program with GPU code."""
    if path.is_symlink() or not is_elf(path):
        return []
    with open_image(path) as image:
        return _offers(bundles_of(image)) if image.loads else []


def _is_wanted(target: GpuTarget | None, gpus: Iterable[GpuTarget]) -> bool:
    return target is None or any(target.may_run_on(gpu) for gpu in gpus)


def _require_served(
    source: str, offers: Sequence[Sequence[GpuTarget]], gpus: Sequence[GpuTarget]
) -> None:
    """`offers` has the targets of each bundle: a GPU counts only if they all serve it."""
    if not gpus:
        raise InputError("The list of GPU targets is empty.", "Name at least one, like gfx90a.")
    if not offers:
        raise InputError(f"{source} has no GPU code.", KEEP_WHOLE)
    if optional_library(source):
        return
    for gpu in gpus:
        count = sum(serves(offer, gpu) for offer in offers)
        if count == len(offers):
            continue
        has = sorted_targets(target for offer in offers for target in offer)
        raise InputError(
            f"{source} has code for {gpu} in only {count} of {len(offers)} bundles."
            if count
            else f"{source} has no code for {gpu}; it has {', '.join(map(str, has)) or 'none'}.",
            "Choose other targets, or build it for this one.",
        )


def _total_size(folder: Path, names: Iterable[str]) -> int:
    return sum((folder / name).lstat().st_size for name in names)


def _outcome(
    targets: Iterable[GpuTarget], gpus: Sequence[GpuTarget], before: int, after: int
) -> Pruned:
    ordered = sorted_targets(targets)
    kept = tuple(target for target in ordered if _is_wanted(target, gpus))
    return Pruned(kept, tuple(target for target in ordered if target not in kept), before, after)
