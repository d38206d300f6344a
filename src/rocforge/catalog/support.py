"""How far each release has been tried: `rocforge versions`, and the README's table."""

from typing import Any

from rocforge.catalog.model import Release, Supplier
from rocforge.catalog.table import Table

UNTRIED = "rendered only"


def support(table: Table) -> list[dict[str, Any]]:
    """One entry for each release as AMD makes it, and another where Debian has it too."""
    return [
        _entry(table, row, suppliers)
        for release in table.releases
        for row, suppliers in (
            (release, [Supplier.LOCAL, Supplier.AMD]),
            (release.debian, [Supplier.DEBIAN]),
        )
        if row
    ]


def support_rows(table: Table) -> list[list[str]]:
    """A header, and then the rows."""
    rows = [["ROCm", "Supplier", *table.products]]
    for entry in support(table):
        products = [entry["products"].get(name) for name in table.products]
        cells = [f"{p['version']}: {p['status']}" if p else "not available" for p in products]
        rows.append([entry["rocm"], ", ".join(entry["suppliers"]), *cells])
    return rows


def support_markdown(table: Table) -> str:
    header, *rows = support_rows(table)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _entry(table: Table, row: Release, suppliers: list[Supplier]) -> dict[str, Any]:
    return {
        "rocm": row.version.release,
        "version": row.version.full,
        "suppliers": suppliers,
        "targets": [str(target) for target in row.targets],
        "python": sorted(row.python, key=lambda version: int(version.partition(".")[2])),
        "products": {
            name: {
                "version": table.sources[name][row.sources[name]].version,
                "status": row.tried.get(name, UNTRIED),
            }
            for name in table.products
            if name in row.sources
        },
    }
