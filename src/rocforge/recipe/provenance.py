"""What a package records of how it was made. docs/packages.md lists the fields."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rocforge import __version__
from rocforge.catalog.model import Origin, Profile, Source
from rocforge.resolve.inventory import Inventory
from rocforge.resolve.plan import Plan, TargetSet
from rocforge.system.process import redact

FORMAT = 1


def of_request(
    plan: Plan, name: str, builder: str | None, targets: TargetSet | None, python: str | None
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "rocforge": __version__,
        "builder": builder,
        "component": name,
        "rocm": str(plan.rocm),
        "supplier": plan.supplier,
        "os": plan.system.name,
        "targets": [str(target) for target in targets or ()],
        "python": python,
    }


def of_repackaging(inventory: Inventory, name: str) -> dict[str, Any]:
    part = inventory.parts[name]
    return {
        "rules": part.rules,
        "from": Origin.BINARY,
        "profile": Profile.RELEASE,
        "supplied": part.origin,
    }


def of_compiling(
    inventory: Inventory, name: str, profile: Profile, source: Source, patches: Mapping[str, bytes]
) -> dict[str, Any]:
    part = inventory.parts[name]
    origin = redact(str(replace(source, path=None))) if source.is_remote else "local"
    return {
        "rules": part.rules,
        "from": Origin.SOURCE,
        "profile": profile,
        "source": {"origin": origin, "sha256": source.sha256, "commit": source.commit},
        "patches": {path: hashlib.sha256(text).hexdigest() for path, text in patches.items()},
        "compiler": inventory.compiler,
        "built_against": {need: inventory.parts[need].origin for need in part.needs},
    }
