"""Build strings, such as rocm64_gfx90a_py312_quick_h1a2b3c4d_0, and recipes' folders."""

import hashlib
import json
from collections.abc import Mapping

from rocforge.catalog.model import CxxAbi, Profile
from rocforge.catalog.targets import set_label
from rocforge.resolve.plan import Plan, TargetSet


def variant(plan: Plan, name: str, targets: TargetSet | None, python: str | None) -> str:
    """The part of a build string that a plan alone decides."""
    words = [plan.rocm.tag]
    if targets:
        words.append(set_label(targets))
    if python:
        words.append(f"py{python.replace('.', '')}")
    if name == plan.product.name and plan.request.cxx_abi is CxxAbi.PRE_CXX11:
        words.append("precxx11")
    if plan.is_compiled(name) and plan.request.profile is Profile.QUICK:
        words.append("quick")
    return "_".join(words)


def build_string(variant: str, inputs: Mapping[str, bytes], number: int) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in inputs.items()}
    digest = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
    return f"{variant}_h{digest[:8]}_{number}"


def variant_of(build: str) -> str:
    return build.rsplit("_", 2)[0]


def folder_name(
    plan: Plan, package: str, targets: TargetSet | None, python: str | None = None
) -> str:
    """The widest set's is the package's name, by which conda-build finds a missing dependency."""
    words = [package]
    if targets and targets != plan.targets:
        words.append(set_label(targets))
    if python and python != plan.pythons[-1]:
        words.append(f"py{python}")
    return "-".join(words)
