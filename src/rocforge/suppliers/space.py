"""How much disk space a build needs beside its build root."""

from rocforge.resolve.graph import Graph

_FOR_ANY_BUILD = 3 * 10**9
"""conda-build, the test root, and what the packages need from conda-forge."""
_GPUS_IN_A_ROCM = 10
# A library lies in conda-build's prefix and in the tree that is normalized, and later in the test
# environment. Compiled code lies in the objects, the library and ccache as well.
_COPIES_OF_A_LIBRARY, _COPIES_OF_COMPILED_CODE = 2, 5


def working_space(graph: Graph, rocm_size: int) -> int:
    """Estimate the most bytes that building and testing `graph` takes at any one time."""
    platform = graph.platform
    share = min(len(platform.targets) / _GPUS_IN_A_ROCM, 1) if platform.prune else 1
    code = sum(node.gpu_code_megabytes for node in graph) * 10**6 * len(platform.targets)
    libraries = round(rocm_size * share)
    return _FOR_ANY_BUILD + _COPIES_OF_A_LIBRARY * libraries + _COPIES_OF_COMPILED_CODE * code
