"""Plans made from the table alone, whatever this machine has installed."""

from rocforge.catalog.table import load_table
from rocforge.catalog.targets import parse_targets
from rocforge.catalog.version import RocmVersion
from rocforge.resolve.plan import Request, make_plan

RELEASES = [release.version.release for release in load_table().releases]


def plan_of(rocm, what="magma", *, arch="gfx90a", os=None, installed=(), table=None, **choices):
    table = table or load_table()
    request = Request(
        product=table.product(what),
        rocm=RocmVersion.parse(rocm),
        targets=() if arch == "all" else parse_targets(arch),
        system=os and table.system(os),
        **choices,
    )
    return make_plan(request, table, map(RocmVersion.parse, installed))
