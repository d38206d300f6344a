"""What goes into one build of PyTorch: its requirements, settings and omissions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rocforge.catalog.model import CxxAbi, Profile
from rocforge.catalog.rules import Options, merge
from rocforge.resolve.graph import Node

# Read by configure.sh and launcher.sh. The flags come last on each compiler's command line.
_PROFILES: Mapping[Profile, Options] = {
    Profile.RELEASE: {"torch_settings": {"JOB_MEGABYTES": "4000"}},
    Profile.QUICK: {
        "torch_settings": {
            "JOB_MEGABYTES": "2500",
            "LAST_FLAGS": "-O0",
        },
        "torch_left_out": {"optimisation": {"off": [], "reason": "This is the quick profile."}},
    },
}
_RCCL = ("USE_NCCL", "USE_RCCL")
_WITH_RCCL = {"torch_settings": dict.fromkeys((*_RCCL, "USE_SYSTEM_NCCL"), "1")}
_WITHOUT_RCCL = {
    "torch_left_out": {
        "torch.distributed's nccl back end": {
            "off": list(_RCCL),
            "reason": "This ROCm has no RCCL. The gloo back end works without it.",
        }
    }
}


@dataclass(frozen=True)
class TorchOptions:
    options: Options

    @classmethod
    def of(cls, node: Node) -> Self:
        options = node.options
        if node.source and node.source.debian:
            unbundled = options["torch_unbundled"] | {"torch_settings": {"UNBUNDLE": "1"}}
            options = merge(options, unbundled)
        options = merge(options, _WITH_RCCL if node.dep("rccl") else _WITHOUT_RCCL)
        if CxxAbi.PRE_CXX11 in options["cxx_abis"]:
            abi = str(int(node.cxx_abi is CxxAbi.CXX11))
            options = merge(options, {"torch_settings": {"_GLIBCXX_USE_CXX11_ABI": abi}})
        return cls(merge(options, _PROFILES[node.profile]))

    @property
    def settings(self) -> dict[str, str]:
        off = [
            name for feature in self.options["torch_left_out"].values() for name in feature["off"]
        ]
        return dict(sorted((dict.fromkeys(off, "0") | self.options["torch_settings"]).items()))

    @property
    def left_out(self) -> dict[str, str]:
        return {name: feature["reason"] for name, feature in self.options["torch_left_out"].items()}

    def host(self, python: str) -> list[str]:
        """From conda-forge. BLAS and LAPACK go by bare names, to which the pins apply."""
        links = [spec.split()[0] if spec.startswith("lib") else spec for spec in self.links]
        others = [self.options["torch_numpy"], *self.options["torch_imports"]]
        by_name = {spec.split()[0]: spec for spec in (*others, *self.options["torch_builds_with"])}
        return [f"python {python}.*", *links, *sorted(by_name.values())]

    @property
    def links(self) -> list[str]:
        return list(self.options["torch_links"])

    def imports(self, python: str) -> list[str]:
        # What was built with NumPy 2 also runs with NumPy 1.
        numpy = self.options["torch_numpy"].replace(">=2,", "")
        return [*python_requirements(python), numpy, *sorted(self.options["torch_imports"])]


def python_requirements(python: str) -> list[str]:
    suffix = "m" if python == "3.7" else ""
    return [f"python {python}.*", f"python_abi {python}.* *_cp{python.replace('.', '')}{suffix}"]
