"""The doctor as a package for researchers: `rocforge.doctor` and what it imports."""

import functools
import json

from rocforge import __version__
from rocforge.catalog.loading import builtin_catalog
from rocforge.doctor.advice import RELEASES_FILE, releases_in
from rocforge.recipe.provenance import own_notices
from rocforge.recipe.recipe import ARCHIVE_FORMAT, Recipe, render_template
from rocforge.recipe.tool import code_of
from rocforge.resolve.identity import DOCTOR_PACKAGE, shared_build
from rocforge.settings import DATA

OLDEST_PYTHON = "3.11"
"""That of rocforge itself."""
PROGRAM = f"bin/{DOCTOR_PACKAGE}"
_START = b"import runpy\n\nrunpy.run_module('rocforge.doctor', run_name='__main__')\n"


@functools.cache
def doctor_recipe() -> Recipe:
    """One build serves every release and site. Others require it by its name alone.

    Its version is rocforge's, so there is no number to raise when its code changes.
    """
    code = {
        **code_of("rocforge.doctor.__main__"),
        f"rocforge/doctor/{RELEASES_FILE}": json.dumps(releases_in(builtin_catalog())).encode(),
        "__main__.py": _START,
    }
    notices = own_notices(DOCTOR_PACKAGE, __version__)
    installed = {
        PROGRAM: (DATA / "recipes/doctor" / DOCTOR_PACKAGE).read_bytes(),
        **{f"share/{DOCTOR_PACKAGE}/{path}": content for path, content in code.items()},
        **{
            path.replace("licences/", f"share/licenses/{DOCTOR_PACKAGE}/"): content
            for path, content in notices.items()
        },
    }
    files = notices | {f"extra/{path}": content for path, content in installed.items()}

    def with_meta(build: str) -> dict[str, bytes]:
        meta = render_template(
            "recipes/doctor/meta.yaml.j2",
            name=DOCTOR_PACKAGE,
            version=__version__,
            build=build,
            number=ARCHIVE_FORMAT,
            python=OLDEST_PYTHON,
        )
        return files | {"meta.yaml": meta}

    build = shared_build(with_meta(""), ARCHIVE_FORMAT)
    return Recipe(
        DOCTOR_PACKAGE, __version__, build, DOCTOR_PACKAGE, with_meta(build), has_environment=False
    )
