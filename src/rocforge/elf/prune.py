"""Keeping only some GPUs' code in a library, or their files in a folder of kernel data."""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.elf.bundles import bundles_of, serves
from rocforge.elf.compact import Choice, write_compacted
from rocforge.elf.fatbin import KEEP_WHOLE, Fatbin, read_fatbin, require_movable
from rocforge.elf.image import open_image
from rocforge.elf.kernel_data import copy_kernel_data, files_under, target_of
from rocforge.elf.offload import Bundle, Entry
from rocforge.elf.prune_checks import harm_done
from rocforge.elf.soundness import require_sound
from rocforge.errors import CheckFailedError, InputError
from rocforge.files import replacing


@dataclass(frozen=True)
class Pruned:
    kept: tuple[GpuTarget, ...]
    dropped: tuple[GpuTarget, ...]
    size_before: int
    size_after: int


def prune_library(source: Path, destination: Path, gpus: Sequence[GpuTarget]) -> Pruned:
    """Write `source` with only the code that runs on `gpus`, and prove the result.

    `destination` may be `source`. It changes only if every proof holds.
    """
    destination = destination.resolve()
    if destination.exists() and not destination.is_file():
        raise InputError(f"{destination} is not a regular file.", "Name the file to write.")
    choose = partial(_entries_for, gpus)
    with open_image(source) as image:
        require_sound(image)
        offers = [bundle.targets for bundle in bundles_of(image) if bundle.has_device_code]
        _require_served(source, offers, gpus)
        fatbin = read_fatbin(image)
        require_movable(fatbin)
        with replacing(destination) as draft:
            with draft.open("wb") as output:
                write_compacted(fatbin, choose, output)
            _prove(fatbin, choose, draft)
            shutil.copymode(source, draft)
        targets = (target for offer in offers for target in offer)
        return _outcome(targets, gpus, image.file.size, destination.stat().st_size)


def prune_kernel_data(source: Path, destination: Path, gpus: Sequence[GpuTarget]) -> Pruned:
    """Make a new folder of the files for `gpus` and those that belong to no GPU."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} already exists.", "Name a new or empty folder.")
    if destination.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{destination} is inside {source}.", "Name a folder outside it.")
    names = files_under(source)
    targets = sorted_targets(filter(None, map(target_of, names)))
    if not targets:
        raise InputError(
            f"No file in {source} is named for a GPU, so it is not a folder of kernel data.",
            "To prune the libraries in a folder, name them one at a time.",
        )
    _require_served(source, [targets], gpus)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".") as scratch:
        draft = Path(scratch, "draft")
        kept = copy_kernel_data(source, draft, gpus)
        draft.replace(destination)
    return _outcome(targets, gpus, _total_size(source, names), _total_size(destination, kept))


def _is_wanted(target: GpuTarget | None, gpus: Iterable[GpuTarget]) -> bool:
    return target is None or any(target.may_run_on(gpu) for gpu in gpus)


def _entries_for(gpus: Sequence[GpuTarget], bundle: Bundle) -> list[Entry]:
    return [entry for entry in bundle.entries if _is_wanted(entry.target, gpus)]


def _require_served(
    source: Path, offers: Sequence[Sequence[GpuTarget]], gpus: Sequence[GpuTarget]
) -> None:
    """`offers` has the targets of each bundle: a GPU counts only if they all serve it."""
    if not gpus:
        raise InputError("The list of GPU targets is empty.", "Name at least one, like gfx90a.")
    if not offers:
        raise InputError(f"{source} has no GPU code.", KEEP_WHOLE)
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


def _prove(fatbin: Fatbin, choose: Choice, draft: Path) -> None:
    try:
        with open_image(draft, "the result") as result:
            harm = next(harm_done(fatbin, choose, result), None)
    except InputError as error:
        harm = error.cause.removesuffix(".")
    if harm:
        raise CheckFailedError(
            f"Pruning {fatbin.image.file.name} failed its proof: {harm}.",
            f"Nothing was changed. {KEEP_WHOLE}",
        )


def _total_size(folder: Path, names: Iterable[str]) -> int:
    return sum((folder / name).lstat().st_size for name in names)


def _outcome(
    targets: Iterable[GpuTarget], gpus: Sequence[GpuTarget], before: int, after: int
) -> Pruned:
    ordered = sorted_targets(targets)
    kept = tuple(target for target in ordered if _is_wanted(target, gpus))
    return Pruned(kept, tuple(target for target in ordered if target not in kept), before, after)
