"""Finding licence texts, with the shared ones that Debian's copyright files only refer to."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath

from rocforge.elf.repack.notices.owners import Owner
from rocforge.elf.repack.selection import Tree, is_licence_name

_COMMON = "/usr/share/common-licenses"
# Such as common-licenses/GPL-2 or common-licenses/{MPL-1.1,GPL-2}.
_REFERENCE = re.compile(r"common-licenses/\{?([\w.,+-]+)")
_DEEPEST = 4


def texts_of_package(owner: Owner, tree: Tree) -> dict[str, Path]:
    listed = [f for f in owner.files if re.search("/(doc|licenses)/", f)]
    # A package's folder of documents is often a link to another's.
    paths = [*map(PurePath, listed), PurePath("/usr/share/doc", owner.name, "copyright")]
    found = {path.name: tree.resolve(path) for path in paths if is_licence_name(path.name)}
    return {f"{owner.name}/{name}": path for name, path in found.items() if path.is_file()}


def texts_in(folder: Path, base: Path, *, nested: bool = False) -> dict[str, Path]:
    """Return the texts in a folder of source, by their paths below `base`."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if not nested or len(Path(parent).relative_to(folder).parts) >= _DEEPEST:
            folders.clear()
        for path in (Path(parent, name) for name in files if is_licence_name(name)):
            if path.is_file():
                found[str(path.relative_to(base))] = path
    return dict(sorted(found.items()))


def common_texts(texts: Iterable[Path], tree: Tree) -> Mapping[str, Path]:
    names = {name for path in texts for name in _references(path)}
    if names & {"LGPL", "LGPL-3"}:
        names.add("GPL-3")  # the LGPL's text holds only what it adds to that
    found = {name: tree.resolve(PurePath(_COMMON, name)) for name in sorted(names)}
    return {f"common-licenses/{name}": path for name, path in found.items() if path.is_file()}


def copy_texts(texts: Mapping[str, Path], folder: Path) -> None:
    for name, path in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def _references(text: Path) -> Iterator[str]:
    for names in _REFERENCE.findall(text.read_text("utf-8", "replace")):
        yield from (name.rstrip(".") for name in names.split(","))
