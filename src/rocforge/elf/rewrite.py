"""Changing an ELF file safely: each step writes a copy, which is verified before it is used."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from rocforge.drafts import draft_in
from rocforge.elf.image import Image, open_image
from rocforge.elf.soundness import problems_of, require_sound
from rocforge.errors import CheckFailedError, InputError
from rocforge.files import replacing


class ElfStep(Protocol):
    """One change to an ELF file, such as pruning, relocating or lowering its glibc floor."""

    @property
    def title(self) -> str:
        """Starts the error for a failed verification, as in "Pruning FILE failed ..."."""

    @property
    def advice(self) -> str:
        """Ends that error."""

    def applies_to(self, source: Image) -> bool:
        """Say whether the file needs this step. Raise an error if it does but cannot have it."""

    def apply(self, source: Image, draft: Path) -> None:
        """Write the changed file to `draft`."""

    def verify(self, before: Image, after: Image) -> Iterator[str]:
        """Yield a clause for each difference that the step was not meant to make."""


def rewrite(path: Path, steps: Sequence[ElfStep], destination: Path | None = None) -> None:
    """Apply `steps` to a file in turn, and write the result to `destination`, or in place.

    Nothing changes unless every step is verified. A hard link to the file keeps the old bytes.
    """
    destination = (destination or path).resolve()
    with ExitStack() as stack:
        current, latest = stack.enter_context(open_image(path)), None
        require_sound(current)
        for step in steps:
            if not step.applies_to(current):
                continue
            draft = _new_draft(destination, stack)
            step.apply(current, draft)
            _verify(step, current, draft)
            current, latest = stack.enter_context(open_image(draft, str(path))), draft
        if latest is None and destination == path.resolve():
            return
        with replacing(destination) as result:
            if latest is None:
                shutil.copyfile(path, result)
            else:
                latest.replace(result)
            shutil.copymode(path, result)


def _new_draft(destination: Path, stack: ExitStack) -> Path:
    """Return a free name on the destination's file system, which `stack` will clean up."""
    scratch = stack.enter_context(draft_in(destination.parent))
    scratch.mkdir()
    return scratch / destination.name


def _verify(step: ElfStep, before: Image, draft: Path) -> None:
    try:
        with open_image(draft, "the result") as after:
            harm = next(iter(problems_of(after) or step.verify(before, after)), None)
    except InputError as error:
        harm = error.cause.removesuffix(".")
    if harm:
        raise CheckFailedError(
            f"{step.title} {before.file.name} failed its verification: {harm}.",
            f"Nothing was changed. {step.advice}",
        )
