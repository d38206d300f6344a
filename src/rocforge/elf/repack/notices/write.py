"""Writing the folder of licences of the package that a build script is making."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from rocforge.elf.repack.notices.bom import BOM, operating_system, read_components, write_bom
from rocforge.elf.repack.notices.owners import Distribution
from rocforge.elf.repack.notices.parts import (
    Taken,
    host_parts,
    included,
    own_part,
    source_parts,
    supplied_parts,
)
from rocforge.elf.repack.notices.spec import FILE, OWN_LICENCE_FILE, NoticeSpec
from rocforge.elf.repack.notices.texts import common_texts, copy_texts
from rocforge.elf.repack.selection import Tree


def write_notices(taken: Iterable[Taken] = ()) -> None:
    """Describe the package that is being built, which holds `taken` of the supplier's files.

    A further call adds to that. The rest comes from the build script's environment, in which
    ROOT_PACKAGES names the list of a build root's packages, since a root has no dpkg database.
    """
    recipe, source, prefix = (Path(os.environ[n]) for n in ("RECIPE_DIR", "SRC_DIR", "PREFIX"))
    tree = Tree(Path(os.environ.get("ROCM_PATH", "/opt/rocm")))
    root_list = Path(os.environ["ROOT_PACKAGES"]) if "ROOT_PACKAGES" in os.environ else None
    spec = NoticeSpec.from_json((recipe / FILE).read_text())
    taken = [*taken, *included(spec.compiled_in.get("system", ()), tree)]
    from_host = [each for each in taken if each.path.is_relative_to(prefix.resolve())]
    parts = [
        *source_parts(spec, source),
        *supplied_parts([each for each in taken if each not in from_host], spec, tree, root_list),
        *host_parts(from_host, spec, prefix),
    ]
    if (text := recipe / OWN_LICENCE_FILE).is_file():
        parts.append(own_part(text))

    folder = prefix / "share/licenses" / spec.package
    texts = {name: path for part in parts for name, path in part.texts.items()}
    copy_texts({**texts, **common_texts(texts.values(), tree)}, folder)
    components = read_components(folder) if (folder / BOM).is_file() else []
    components += [part.as_component() for part in parts]
    if any("distro=" in part.purl for part in parts):
        system = Distribution.of_this_system()
        components.append(operating_system(system.name, system.version))
    write_bom(folder, "conda", spec.package, spec.version, components)
    shutil.copytree(folder, source / "licences", dirs_exist_ok=True)  # the recipe's license_file
    for part in parts:
        if not part.texts:
            print(f"warning: No licence text came with {part.name}.")
