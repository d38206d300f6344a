"""What goes into one build of PyTorch: its version, requirements, settings and omissions."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rocforge.catalog.model import CxxAbi, Profile
from rocforge.catalog.rules import Facts, merge
from rocforge.recipe.context import RecipeContext

# Read by configure.sh and launcher.sh. The flags come last on each compiler's command line.
_PROFILES: Mapping[Profile, Facts] = {
    Profile.RELEASE: {"torch_settings": {"JOB_MEGABYTES": "4000"}},
    Profile.QUICK: {
        "torch_settings": {
            "JOB_MEGABYTES": "2500",
            "LAST_FLAGS": "-O0",
            "PRECOMPILE": "1",
            "CMAKE_DISABLE_FIND_PACKAGE_AVX": "ON",
        },
        "torch_left_out": {
            "optimisation and AVX kernels": {"off": [], "reason": "This is the quick profile."}
        },
    },
}
_DISTRIBUTED = ("USE_DISTRIBUTED", "USE_GLOO", "USE_NCCL", "USE_RCCL", "USE_TENSORPIPE")
_WITH_RCCL = {"torch_settings": dict.fromkeys((*_DISTRIBUTED, "USE_SYSTEM_NCCL"), "1")}
_WITHOUT_RCCL = {
    "torch_left_out": {
        "torch.distributed": {"off": list(_DISTRIBUTED), "reason": "This ROCm has no RCCL."}
    }
}


@dataclass(frozen=True)
class Options:
    version: str
    facts: Facts

    @classmethod
    def of(cls, context: RecipeContext) -> Self:
        facts = context.plan.facts_for("pytorch")
        if context.sources["pytorch"].debian:
            facts = merge(facts, facts["torch_unbundled"] | {"torch_settings": {"UNBUNDLE": "1"}})
        has_rccl = "rccl" in context.inventory.parts["pytorch"].needs
        facts = merge(facts, _WITH_RCCL if has_rccl else _WITHOUT_RCCL)
        if CxxAbi.PRE_CXX11 in facts["cxx_abis"]:
            is_new = context.plan.request.cxx_abi is CxxAbi.CXX11
            facts = merge(facts, {"torch_settings": {"_GLIBCXX_USE_CXX11_ABI": str(int(is_new))}})
        return cls(_version(context), merge(facts, _PROFILES[context.plan.request.profile]))

    @property
    def settings(self) -> dict[str, str]:
        off = [name for feature in self.facts["torch_left_out"].values() for name in feature["off"]]
        return dict(sorted((dict.fromkeys(off, "0") | self.facts["torch_settings"]).items()))

    @property
    def left_out(self) -> dict[str, str]:
        return {name: feature["reason"] for name, feature in self.facts["torch_left_out"].items()}

    @property
    def patches(self) -> list[str]:
        return list(self.facts.get("torch_patches", ()))

    def host(self, python: str) -> list[str]:
        """From conda-forge. BLAS and LAPACK go by bare names, to which the pins apply."""
        links = [spec.split()[0] if spec.startswith("lib") else spec for spec in self.links]
        others = [self.facts["torch_numpy"], *self.facts["torch_imports"]]
        by_name = {spec.split()[0]: spec for spec in (*others, *self.facts["torch_builds_with"])}
        return [f"python {python}.*", *links, *sorted(by_name.values())]

    @property
    def links(self) -> list[str]:
        return list(self.facts["torch_links"])

    def imports(self, python: str) -> list[str]:
        # What was built with NumPy 2 also runs with NumPy 1.
        numpy = self.facts["torch_numpy"].replace(">=2,", "")
        return [f"python {python}.*", *_abi(python), numpy, *sorted(self.facts["torch_imports"])]


def _abi(python: str) -> list[str]:
    suffix = "m" if python == "3.7" else ""
    return [f"python_abi {python}.* *_cp{python.replace('.', '')}{suffix}"]


def _version(context: RecipeContext) -> str:
    """Anything but the table's own source is a nightly, which sorts before that release."""
    version, request = context.version("pytorch"), context.plan.request
    if not (request.source or request.patches):
        return version
    now = float(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
    return f"{version}.dev{time.strftime('%Y%m%d', time.gmtime(now))}"
