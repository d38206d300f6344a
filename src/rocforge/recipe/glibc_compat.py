"""The package of the functions that an old glibc lacks. One build serves every ROCm release."""

import json

from rocforge.elf.glibc import dotted
from rocforge.elf.lower_glibc import COMPAT_LIBRARY, COMPAT_PACKAGE
from rocforge.recipe.notices import own_notices
from rocforge.recipe.recipe import ARCHIVE_FORMAT, Recipe
from rocforge.recipe.templates import render_template
from rocforge.resolve.naming import hash_of
from rocforge.resources import DATA
from rocforge.system import conda_lock
from rocforge.system.old_toolchain import OLD_GLIBC, OLD_TOOLCHAIN

VERSION = 1
"""Raise this whenever the library gains or mends a function. It must never lose one."""
COMPAT_SPEC = f"{COMPAT_PACKAGE} >={VERSION}"

_FOLDER = DATA / "recipes/glibc-compat"


def compat_recipe(is_standalone: bool) -> Recipe:
    """A standalone recipe asks for its compiler. Otherwise the builder brings the locked one."""
    sources = [_FOLDER / "build.sh", *sorted(_FOLDER.glob("src/*"))]
    files = {str(path.relative_to(_FOLDER)): path.read_bytes() for path in sources}
    files |= own_notices(COMPAT_PACKAGE, str(VERSION))
    # A build by a refreshed compiler must outrank the one before.
    number = conda_lock.read_revision(conda_lock.LOCK)

    def meta(build: str) -> bytes:
        return render_template(
            "recipes/glibc-compat/meta.yaml.j2",
            name=COMPAT_PACKAGE,
            version=VERSION,
            build=build,
            number=number,
            build_requirements=OLD_TOOLCHAIN if is_standalone else (),
            glibc=dotted(OLD_GLIBC),
            library=COMPAT_LIBRARY,
        )

    compiler = conda_lock.read_lock(conda_lock.LOCK)[conda_lock.key_of(OLD_TOOLCHAIN)]
    tools = json.dumps([ARCHIVE_FORMAT, compiler], sort_keys=True).encode()
    build = f"h{hash_of({**files, 'meta.yaml': meta(''), 'tools': tools})}_{number}"
    return Recipe(
        COMPAT_PACKAGE,
        str(VERSION),
        build,
        folder=COMPAT_PACKAGE,
        files={**files, "meta.yaml": meta(build)},
        tools=() if is_standalone else OLD_TOOLCHAIN,
        has_environment=is_standalone,
    )
