"""The names that AMD's GPUs are sold under, and `--arch`, which takes them as well as targets."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from rocforge.catalog.targets import PROCESSORS, GpuTarget, checked_targets
from rocforge.errors import InputError


@dataclass(frozen=True)
class Card:
    name: str
    """As AMD writes it, such as "Radeon RX 7900 XTX"."""
    target: GpuTarget


# Data-centre cards come first, then the others, each from the newest to the oldest.
_NAMES = {
    "gfx950": ("Instinct MI355X", "Instinct MI350X"),
    "gfx942": ("Instinct MI325X", "Instinct MI300X", "Instinct MI300A"),
    "gfx90a": ("Instinct MI250X", "Instinct MI250", "Instinct MI210"),
    "gfx908": ("Instinct MI100",),
    "gfx1201": ("Radeon RX 9070 XT", "Radeon RX 9070 GRE", "Radeon RX 9070", "Radeon AI PRO R9700"),
    "gfx1200": ("Radeon RX 9060 XT", "Radeon RX 9060"),
    "gfx1151": ("Radeon 8060S", "Ryzen AI Max+ 395"),
    "gfx1150": ("Radeon 890M",),
    "gfx1100": (
        *("Radeon RX 7900 XTX", "Radeon RX 7900 XT", "Radeon RX 7900 GRE"),
        *("Radeon PRO W7900", "Radeon PRO W7800"),
    ),
    "gfx1101": (
        *("Radeon RX 7800 XT", "Radeon RX 7700 XT", "Radeon RX 7700"),
        *("Radeon PRO W7700", "Radeon PRO V710"),
    ),
    "gfx1102": ("Radeon RX 7600 XT", "Radeon RX 7600", "Radeon PRO W7600", "Radeon PRO W7500"),
    "gfx1103": ("Radeon 780M",),
    "gfx1030": (
        *("Radeon RX 6950 XT", "Radeon RX 6900 XT", "Radeon RX 6800 XT", "Radeon RX 6800"),
        *("Radeon PRO W6800", "Radeon PRO V620"),
    ),
    "gfx1031": ("Radeon RX 6750 XT", "Radeon RX 6700 XT", "Radeon RX 6700"),
    "gfx1032": ("Radeon RX 6650 XT", "Radeon RX 6600 XT", "Radeon RX 6600", "Radeon PRO W6600"),
    "gfx1010": ("Radeon RX 5700 XT", "Radeon RX 5700"),
    "gfx1011": ("Radeon PRO V520",),
    "gfx1012": ("Radeon RX 5500 XT", "Radeon RX 5500", "Radeon PRO W5500"),
    "gfx906": ("Instinct MI60", "Instinct MI50", "Radeon VII", "Radeon PRO VII"),
    "gfx900": ("Instinct MI25", "Radeon RX Vega 64", "Radeon RX Vega 56"),
    "gfx803": ("Instinct MI8", "Instinct MI6", "Radeon RX 480", "Radeon RX 470"),
}
CARDS = tuple(Card(name, GpuTarget(target)) for target, names in _NAMES.items() for name in names)

_LONGEST_LIST = 4096
_MOST_WORDS_IN_A_NAME = 10
# What people add to a model's number or leave out, and what rocminfo prints around it.
_MARKS = re.compile(r"\((?:tm|r)\)|\b\d+ ?gb\b|\bdual slot\b|\b(?:graphics|gpu|accelerator|oam)\b")
_BRANDS = re.compile(r"^(?:amd|radeon|instinct|ai|pro|rx)+")


def cards_of(target: GpuTarget, cards: Iterable[Card] = CARDS) -> tuple[str, ...]:
    """The names of the cards that have this processor."""
    return tuple(card.name for card in cards if card.target.processor == target.processor)


def parse_arch(
    text: str, cards: Iterable[Card] = CARDS, known: Collection[str] | None = PROCESSORS
) -> tuple[GpuTarget, ...]:
    """Read a list of targets and cards' names, in any case and with any spacing.

    A target must be one of the `known` processors or belong to one of the `cards`. With None for
    `known` any well-formed one is taken, which suits commands that read other people's binaries.
    """
    if len(text) > _LONGEST_LIST:
        raise InputError(f"The list of GPUs is past the limit of {_LONGEST_LIST} characters.")
    by_model = {_model(card.name): card for card in cards}
    items = re.split(r"[,;\n]", text)
    targets = checked_targets(target for item in items for target in _read(item, by_model))
    if known is not None:
        accepted = {*known, *(card.target.processor for card in by_model.values())}
        if unknown := [target for target in targets if target.processor not in accepted]:
            raise InputError(
                f"{unknown[0].processor} is not a known AMD GPU.", "`rocforge doctor` lists yours."
            )
    return targets


def _read(item: str, by_model: Mapping[str, Card]) -> Iterator[GpuTarget]:
    """Spaces may divide GPUs as well as the words of a name, so the longest name wins."""
    words = re.findall(r"[^\s'\"™®]+", _MARKS.sub(" ", item.lower()))
    while words:
        for count in range(min(len(words), _MOST_WORDS_IN_A_NAME), 0, -1):
            if card := by_model.get(_model(" ".join(words[:count]))):
                yield card.target
                break
        else:
            if not words[0].startswith("gfx"):
                raise _unknown_card(item.strip(), by_model)
            yield GpuTarget.parse(words[0])
        words = words[count:]


def _model(name: str) -> str:
    """The part of a name that tells cards apart: 7900xtx for "AMD Radeon™ RX 7900 XTX"."""
    return _BRANDS.sub("", re.sub(r"[^a-z0-9]", "", _MARKS.sub(" ", name.lower())))


def _unknown_card(name: str, by_model: Mapping[str, Card]) -> InputError:
    close = [by_model[model].name for model in difflib.get_close_matches(_model(name), by_model)]
    return InputError(
        f"{name[:60]!r} is not a GPU target or a known card.",
        (f"The nearest names are {', '.join(close)}. " if close else "")
        + "Write it like gfx90a, MI300X or RX 7900 XTX; `rocforge doctor` lists your targets.",
    )


def cards_markdown() -> str:
    """The table of docs/gpus.md."""
    rows = (f"| `{target}` | {', '.join(names)} |\n" for target, names in _NAMES.items())
    return "| Target | Cards |\n|---|---|\n" + "".join(rows)
