"""The ROCm libraries that serve only some GPUs.

Every other library must have code for a GPU in each of its bundles, and in its kernel files. An
optional library may lack the GPU in some of them or in all, and a program on that GPU still runs.
The inventory, pruning, the audit and the smoke test all ask this module which kind a library is.
"""

import re
from dataclasses import dataclass
from pathlib import PurePath

_LIBRARY_NAME = re.compile(r"(?:lib)?([a-z0-9_]*)")


@dataclass(frozen=True)
class OptionalLibrary:
    title: str
    without_it: str
    """A sentence that tells the user of an unserved GPU what changes."""


_OPTIONAL = {
    "hipblaslt": OptionalLibrary("hipBLASLt", "Matrix products go through hipBLAS instead."),
    "hipsparselt": OptionalLibrary("hipSPARSELt", "Semi-structured sparse tensors do not work."),
    "rccl": OptionalLibrary("RCCL", "torch.distributed must use its Gloo back end."),
    # MIOpen compiles its own kernels at run time. Only those of Composable Kernel are in bundles.
    "miopen": OptionalLibrary("MIOpen", "Convolutions use only kernels compiled at run time."),
}


def optional_library(name: str) -> OptionalLibrary | None:
    """Look up a component (`rccl`) or a library's file (`lib/librccl.so.1`, `librccl-1f2e.so`).

    Return None for a library that must serve every GPU.
    """
    match = _LIBRARY_NAME.match(PurePath(name).name.lower())
    return _OPTIONAL.get(match[1]) if match else None
