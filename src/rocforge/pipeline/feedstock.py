"""A product's recipe as a feedstock that conda-smithy can lint and rerender."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocforge.files import write_atomically
from rocforge.pipeline.render import recipes_of
from rocforge.recipe.context import RecipeContext
from rocforge.recipe.recipe import CONFIG
from rocforge.recipe.templates import quote, render_template
from rocforge.recipe.tool import TOOL_REQUIREMENTS, tool_files
from rocforge.resolve.graph import Node
from rocforge.resources import DATA

_SETTINGS = "conda-forge.yml"


def write_feedstock(
    node: Node, folder: Path, channel: str | None, image: str | None, maintainers: Sequence[str]
) -> None:
    """What lies under the product is not in it: `channel` must have that."""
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
    files = {"meta.yaml": recipe.files["meta.yaml"] + extra, CONFIG: pins.encode()}
    # No channel has the repackaging tool, so the feedstock brings its own.
    files |= {f"tool/{path}": content for path, content in tool_files().items()}
    replace(recipe, folder="recipe", files={**recipe.files, **files}).write(folder)

    if not os.path.lexists(folder / _SETTINGS):  # it is the maintainers' to edit
        write_atomically(folder / _SETTINGS, (DATA / "recipes/common" / _SETTINGS).read_bytes())
