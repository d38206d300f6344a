"""The channel's front page, made from its indexes alone."""

import base64
import functools
import hashlib
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2

from rocforge.catalog.loading import load_catalog
from rocforge.channel.admission import is_quick
from rocforge.channel.index import STABLE, Cause, Index, Section
from rocforge.channel.offers import Offer, survey
from rocforge.channel.records import SUBDIR
from rocforge.channel.solver import Solver
from rocforge.channel.stores import Store
from rocforge.resolve.identity import DOCTOR_PACKAGE

_ASSETS = Path(__file__).with_name("assets")
# The page lists products in this order. One that is missing here follows, under its own name.
_TITLES = {"pytorch": "PyTorch", "magma": "MAGMA", "miopen": "MIOpen"}


def update_page(store: Store, solver: Solver, *, is_mirror: bool = False) -> None:
    # The store renders again until no index has changed meanwhile, and solving is the slow part.
    known: dict[tuple[Section, str | None], Sequence[Offer]] = {}

    def offers_of(index: Index) -> Sequence[Offer]:
        if (key := (index.section, index.revision)) not in known:
            known[key] = survey(index, solver).offers
        return known[key]

    def address_of(section: Section) -> str:
        """A folder's path is the publisher's own business. page.js says where the page is."""
        address = store.address(section)
        return "/".join(("THIS_CHANNEL", *section.parts)) if address.startswith("/") else address

    def render(indexes: Sequence[Index]) -> str:
        offers = [offer for index in indexes for offer in offers_of(index)]
        return render_page(indexes, offers, address_of, is_mirror=is_mirror)

    store.update_page(render)


def render_page(
    indexes: Sequence[Index],
    offers: Sequence[Offer],
    address: Callable[[Section], str],
    *,
    is_mirror: bool = False,
) -> str:
    # The first offer for a GPU and a product is the one that the page proposes.
    offers = sorted(offers, key=lambda offer: offer.wish.rocm, reverse=True)
    offers.sort(key=lambda offer: (offer.section.label != STABLE, offer.is_quick))
    gpus, products = {offer.wish.gpu for offer in offers}, {offer.product for offer in offers}
    cards = [(card.name, card.target.processor) for card in load_catalog().cards]
    cards += [("", gpu) for gpu in sorted(gpus - {gpu for _, gpu in cards})]
    titles = _TITLES | {name: name for name in sorted(products - _TITLES.keys())}
    script = (_ASSETS / "page.js").read_text()
    return _template().render(
        offers=offers,
        served_cards=[card for card in cards if card[1] in gpus],
        other_cards=[card for card in cards if card[1] not in gpus],
        titles={name: title for name, title in titles.items() if name in products},
        indexes=indexes,
        doctor=DOCTOR_PACKAGE,
        doctor_section=_section_with(DOCTOR_PACKAGE, indexes),
        yanked={n: w.reason for i in indexes for n, w in i.withdrawn_as(Cause.YANKED).items()},
        address=address,
        is_mirror=is_mirror,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _section_with(package: str, indexes: Sequence[Index]) -> Section | None:
    having = (i.section for i in indexes if any(r["name"] == package for r in i.records.values()))
    return min(having, key=lambda section: section.label != STABLE, default=None)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quote": shlex.quote, "newest_first": _newest_first, "link": _link}
    environment.tests["quick"] = is_quick
    return environment.get_template("page.html")


def _link(file: str, section: Section) -> str:
    return "/".join((*section.parts, SUBDIR, file))


def _newest_first(index: Index) -> list[str]:
    """Sort the files by package name, and those of one package with 2.10 before 2.9."""

    def padded(file: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), file)

    files = sorted(index.records, key=padded, reverse=True)
    return sorted(files, key=lambda file: index.records[file]["name"])
