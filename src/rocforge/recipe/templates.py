"""Jinja, set up for writing recipes."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from rocforge.errors import InputError
from rocforge.resources import DATA

_PLAIN = re.compile(r"""[A-Za-z_](?:[\w.,;=<>!*/+$"'() -]|:(?! |$))*(?<! )""", re.ASCII)
_NOT_TEXT = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")


def quote(value: object) -> str:
    """A YAML string that stays text when conda-build runs Jinja and selectors over it."""
    text = json.dumps(str(value), ensure_ascii=False)
    return re.sub(r"[{}#\[\]\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text)


def scalar(value: object) -> str:
    """The same, but without quotes where a maintainer would write none."""
    text = str(value)
    return text if _PLAIN.fullmatch(text) and text.lower() not in _NOT_TEXT else quote(text)


def assignment(variable: tuple[str, object]) -> str:
    """An entry of script_env, which conda-build puts between double quotes in a shell script."""
    name, value = variable
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(
            f"A rule sets {name[:40]!r}, which is not a variable's name.",
            "Use letters, digits and underscores.",
        )
    return scalar(name + "=" + re.sub(r'[\\"$`]', r"\\\g<0>", str(value)))


def cmake_cache(options: Mapping[str, object]) -> bytes:
    """A script for `cmake -C` that sets these options, whatever characters they hold."""

    def literal(value: object) -> str:
        return '"' + re.sub(r'[\\"$]', r"\\\g<0>", str(value)) + '"'

    lines = (f'set({literal(k)} {literal(v)} CACHE STRING "" FORCE)\n' for k, v in options.items())
    return "".join(["# The CMake options that rules set.\n", *lines]).encode()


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
    environment.filters |= {"quote": quote, "scalar": scalar, "assignment": assignment}
    return environment
