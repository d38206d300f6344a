"""The estimate of a build's working space, as docs/hosts.md states it."""

import pytest

from rocforge.catalog.model import Origin
from rocforge.suppliers.base import working_space
from support.graphs import graph_of


@pytest.mark.parametrize(
    ("choices", "gigabytes"),
    [
        ({"origin": Origin.BINARY}, 5),
        ({"origin": Origin.BINARY, "arch": "gfx90a,gfx1100"}, 7),
        ({"origin": Origin.BINARY, "prune": False}, 23),
        ({"origin": Origin.SOURCE}, 5.625),
    ],
)
def test_over_a_rocm_of_ten_gigabytes(choices, gigabytes):
    assert working_space(graph_of("6.4", **choices), 10**10) == gigabytes * 10**9


def test_the_largest_build_folder_comes_on_top():
    graph = graph_of("7.2", "torchvision")

    def more_for(*names):
        to_build = [node for node in graph if node.name in names]
        return working_space(graph, 10**10, to_build) - working_space(graph, 10**10)

    assert more_for("magma", "pytorch", "torchvision") == 12 * 10**9
    assert more_for("magma") == 10**9
    assert more_for("torchvision") == 0


def test_a_repackaged_product_has_no_build_folder():
    graph = graph_of("6.4", origin=Origin.BINARY)
    assert working_space(graph, 10**10, graph) == working_space(graph, 10**10)
