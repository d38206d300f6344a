"""The rule for every command that writes.

rocforge deletes or replaces only what it can show that it made, and never writes through a link
to its input. The proof is a manifest, which lists each file of a folder with its hash. A file
that is not listed, or was edited since, is the user's: it stays, or is moved aside if its name
is needed.

The repackaging tool imports this module, so it uses the standard library only.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rocforge.errors import InputError
from rocforge.files import read_json, sha256_of, write_atomically

MANIFEST = ".rocforge-files.json"
_FORMAT = 1


def require_folder(path: Path, next_step: str = "Choose another --output.") -> None:
    """Refuse a path that is not a folder and cannot be made one."""
    nearest = _nearest_existing(path)
    if nearest.is_symlink() and not nearest.exists():
        raise InputError(f"{nearest} is a link that leads nowhere.", next_step)
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder.", next_step)


def require_writable_folder(path: Path) -> None:
    """For a job that is long at work before it writes its first file."""
    require_folder(path)
    if not os.access(nearest := _nearest_existing(path), os.W_OK):
        raise InputError(f"Cannot write packages into {nearest}.", "Choose another --output.")


def _nearest_existing(path: Path) -> Path:
    return next(part for part in (path, *path.absolute().parents) if os.path.lexists(part))


def require_apart(output: Path, *inputs: Path) -> None:
    """Refuse an output that is one of the inputs, or lies in one, once links are followed."""
    for source in inputs:
        if is_within(output, source):
            raise InputError(
                f"Writing {output} would change the input, {source}.", "Choose another --output."
            )


def is_within(path: Path, other: Path) -> bool:
    """Whether `path` is `other` or lies in it, once links are followed. Neither need exist."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(other))


def spare_name(path: Path) -> Path:
    """Return the first free name like NAME.kept-1."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path) -> Path:
    """Move a file, link or folder to a spare name, and return that."""
    return path.rename(spare_name(path))


def put_in_place(draft: Path, destination: Path) -> Path | None:
    """Rename a finished file. Return the new name of another file that had to make way for it."""
    is_taken = os.path.lexists(destination) and not have_same_content(draft, destination)
    moved = set_aside(destination) if is_taken else None
    draft.replace(destination)
    return moved


def have_same_content(first: Path, second: Path) -> bool:
    """Compare two files, or two folders with all that is in them."""

    def fingerprints(path: Path) -> dict[str, str]:
        return {name: _fingerprint(path / name) for name in ("", *files_in(path))}

    return fingerprints(first) == fingerprints(second)


def note_of_move(moved: Path) -> str:
    return f"    a file that was in the way is now {moved}"


def files_in(folder: Path) -> Iterator[str]:
    """Yield the relative name of everything but real folders. Links are not followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in (*files, *links):
            yield str(Path(parent, name).relative_to(folder))


def record(folder: Path) -> None:
    """Write the manifest of a folder that rocforge has just filled from nothing."""
    names = sorted(set(files_in(folder)) - {MANIFEST})
    _write_manifest(folder, {name: [_fingerprint(folder / name)] for name in names})


def has_manifest(folder: Path) -> bool:
    return bool(_read_manifest(folder))


def owned_files(folder: Path) -> set[str]:
    """Return the names of the files that the folder's manifest lists and nobody has changed."""
    listed = _read_manifest(folder)
    present = listed.keys() & files_in(folder) if listed else ()
    return {name for name in present if _fingerprint(folder / name) in listed[name]}


def write_files(
    folder: Path, files: Mapping[str, bytes], inputs: Collection[Path] = ()
) -> list[Path]:
    """Put `files` in place of those that rocforge wrote into `folder` before.

    Returns the new names of the user's files that had to be moved aside. `inputs` are the files
    and folders that the command reads; none of them is changed, whoever made it.
    """
    require_folder(folder)
    owned = {name: _fingerprint(folder / name) for name in owned_files(folder)}
    wanted = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    changed = [name for name in files if _fingerprint(folder / name) != wanted[name]]
    # A source tree that holds the whole folder does not make the folder's files inputs.
    protected = [path for path in inputs if not is_within(folder, path)]
    for name in changed:
        require_apart(folder / name, *protected)

    # Both versions are listed meanwhile, so that a run that was killed can be finished.
    either = {name: [fingerprint] for name, fingerprint in owned.items()}
    for name, fingerprint in wanted.items():
        either.setdefault(name, []).append(fingerprint)
    _write_manifest(folder, either)

    for name in sorted(owned.keys() - wanted.keys()):
        if not any(is_within(folder / name, path) for path in protected):
            _remove(folder, name)
    moved = []
    for name in changed:
        if name not in owned and (obstacle := obstacle_to(folder, name)):
            moved.append(set_aside(obstacle))
        write_atomically(folder / name, files[name])
    _write_manifest(folder, {name: [fingerprint] for name, fingerprint in wanted.items()})
    return moved


def obstacle_to(folder: Path, name: str) -> Path | None:
    """Return what has the file's name, or the link or file where one of its folders must be."""
    for parent in reversed(Path(name).parents[:-1]):
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            return folder / parent
    return folder / name if os.path.lexists(folder / name) else None


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    with suppress(OSError):  # the first folder that still holds something ends this
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    return sha256_of(path) if path.is_file() else "no file"


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    """A manifest that is missing, damaged or of a later format proves nothing."""
    try:
        manifest = read_json(folder / MANIFEST)
        if manifest["format"] == _FORMAT:
            return {name: list(fingerprints) for name, fingerprints in manifest["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return {}


def _write_manifest(folder: Path, files: Mapping[str, list[str]]) -> None:
    text = json.dumps({"format": _FORMAT, "files": files}, indent=1, sort_keys=True)
    write_atomically(folder / MANIFEST, text + "\n")
