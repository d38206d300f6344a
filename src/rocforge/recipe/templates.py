"""Jinja, set up for writing recipes."""

import functools
import json
import re
from typing import Any

import jinja2

from rocforge.resources import DATA


def quote(value: object) -> str:
    """A YAML string that stays text when conda-build runs Jinja and selectors over it."""
    text = json.dumps(str(value), ensure_ascii=False)
    return re.sub(r"[{}#\[\]\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text)


def render_template(template: str, /, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode()


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DATA),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = quote
    return environment
