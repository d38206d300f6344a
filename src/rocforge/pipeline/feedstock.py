"""A product's recipe as a feedstock that conda-smithy can lint and rerender."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocforge.errors import InputError
from rocforge.files import write_atomically
from rocforge.pipeline.render import recipes_of
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import CONFIG, Recipe
from rocforge.recipe.templates import quote, render_template
from rocforge.recipe.tool import TOOL_REQUIREMENTS, tool_files
from rocforge.resolve.graph import Node
from rocforge.resolve.naming import with_number
from rocforge.resources import DATA

_SETTINGS = "conda-forge.yml"
_UPLOAD_TARGET = re.compile(r"(?:anaconda://)?(\w[\w.-]*)(?:/label/(\w[\w.-]*))?/?", re.ASCII)


def write_feedstock(
    node: Node,
    folder: Path,
    channel: str | None,
    image: str | None,
    maintainers: Sequence[str],
    upload_to: str | None = None,
) -> None:
    """Write the product's recipe alone. `channel` must have the packages under it."""
    name, context = node.package, RecipeContext(tool_requirements=TOOL_REQUIREMENTS)
    recipe = next(recipe for recipe in recipes_of(node, context) if recipe.folder == name)
    extra = render_template(
        "recipes/common/maintainers.yaml.j2", maintainers=maintainers or [f"conda-forge/{name}"]
    )
    pins = (DATA / CONFIG).read_text()
    if channel:
        pins = pins.replace("  - conda-forge\n", f"  - {quote(channel + ',conda-forge')}\n")
    if image:
        pins += f"\ndocker_image:\n  - {quote(image)}\n"
    if upload_to is not None:
        pins += f"\nchannel_targets:\n  - {quote(_channel_target(upload_to))}\n"
    files = {"meta.yaml": _following_its_number(recipe) + extra, CONFIG: pins.encode()}
    # No channel has the repackaging tool, so the feedstock brings its own.
    files |= {f"tool/{path}": content for path, content in tool_files().items()}
    replace(recipe, folder="recipe", files={**recipe.files, **files}).write(folder)

    if not os.path.lexists(folder / _SETTINGS):  # it is the maintainers' to edit
        settings = render_template(f"recipes/common/{_SETTINGS}.j2", uploads=upload_to is not None)
        write_atomically(folder / _SETTINGS, settings)


def _following_its_number(recipe: Recipe) -> bytes:
    """Return a meta.yaml whose file name changes when a maintainer raises `number`."""
    return recipe.files["meta.yaml"].replace(
        f"string: {recipe.build}".encode(),
        f"string: {with_number(recipe.build, '{{ PKG_BUILDNUM }}')}".encode(),
    )


def _channel_target(text: str) -> str:
    """Turn OWNER or OWNER/label/NAME into conda-smithy's "OWNER NAME"."""
    if not (match := _UPLOAD_TARGET.fullmatch(text.strip())):
        raise InputError(
            f"{text[:60]!r} is not an Anaconda account.", "Write OWNER or OWNER/label/NAME."
        )
    return f"{match[1]} {match[2] or 'main'}"
