"""What products make their recipes from, so that all are named, pinned and recorded alike."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocforge.catalog.model import Source
from rocforge.recipe.mutexes import gpu_mutex_spec, release_mutex_spec, widest_first
from rocforge.recipe.provenance import of_compiling, of_repackaging, of_request
from rocforge.recipe.recipe import CONFIG, PROVENANCE, Recipe
from rocforge.recipe.templates import render_template
from rocforge.recipe.vendored import REPACK_REQUIREMENTS, data_files, repack_tool
from rocforge.resolve import naming
from rocforge.resolve.inventory import Inventory
from rocforge.resolve.plan import Plan, TargetSet
from rocforge.suppliers.measure import repack_spec_for


@dataclass(frozen=True)
class RecipeContext:
    plan: Plan
    inventory: Inventory
    sources: Mapping[str, Source]
    """Of the products that are compiled."""
    builder: str | None = None
    """None for recipes that others will build, which must list every tool that they use."""

    def version(self, name: str) -> str:
        return (self.sources.get(name) or self.inventory.parts[name]).version

    def spec(self, name: str) -> str:
        """Any build of a component for this release. The mutexes choose among them."""
        return f"{self.plan.package_name(name)} {self.version(name)} {self.plan.rocm.tag}_*"

    def requirements(self, name: str, targets: TargetSet | None) -> list[str]:
        """The component's requirements that come from this channel."""
        mutexes = [release_mutex_spec(self.plan), *([gpu_mutex_spec(targets)] if targets else [])]
        return [*map(self.spec, self.inventory.parts[name].needs), *mutexes]

    def repackaged(self, name: str, extra: Mapping[str, bytes] | None = None) -> list[Recipe]:
        """Recipes that take a component from the supplier, and add `extra` to the package."""
        part = self.inventory.parts[name]
        order = repack_spec_for(self.plan, name, part.external, part.private)
        files = {
            **data_files("recipes/rocm/build.sh"),
            **{f"extra/{path}": content for path, content in (extra or {}).items()},
            "repack.json": order.to_json().encode(),
        }
        return [
            self.recipe(name, "recipes/common/meta.yaml.j2", files, targets, uses_repack=True)
            for targets in (self.plan.target_sets if part.gpu_code else [None])
        ]

    def recipe(
        self,
        name: str,
        template: str,
        files: Mapping[str, bytes],
        targets: TargetSet | None,
        /,
        *,
        python: str | None = None,
        uses_repack: bool = False,
        provenance: Mapping[str, Any] | None = None,
        **values: Any,
    ) -> Recipe:
        """One package of component `name`. `values` add to or replace what the template gets."""
        plan = self.plan
        compiled = plan.is_compiled(name)
        prunes = plan.request.prune and not (compiled and targets == plan.targets)
        keep = targets if prunes else None
        uses_repack = uses_repack or bool(keep)
        patches = _patch_files(plan.patches_of(name))
        number = plan.build_number_of(name) + (widest_first(targets) if targets else 0)
        values = {
            "plan": plan,
            "rocm": plan.rocm,
            "facts": plan.facts_for(name),
            "component": plan.table.components[name],
            "name": plan.package_name(name),
            "version": self.version(name),
            "number": number,
            "python": python,
            "keep": keep,
            "source": self.sources.get(name),
            "repack_requirements": REPACK_REQUIREMENTS if uses_repack and not self.builder else (),
            "host": self.requirements(name, targets),
            "run": [*self.inventory.parts[name].requirements, *self.requirements(name, targets)],
            **values,
            "patches": [*values.get("patches", ()), *patches],
        }
        record = self._provenance(name, targets, python, patches) | dict(provenance or {})
        files = {
            **data_files("recipes/common/rocm.sh", "recipes/common/retry.sh"),
            **(repack_tool() if uses_repack else {}),
            **files,
            **patches,
            PROVENANCE: json.dumps(record, indent=2).encode() + b"\n",
        }

        # Where the source lies is no input; what it holds is in the provenance.
        nameless = render_template(template, **values | {"build": "", "source": None})
        inputs = {**files, "meta.yaml": nameless, **data_files(CONFIG)}
        build = naming.build_string(naming.variant(plan, name, targets, python), inputs, number)
        source = values["source"]
        located = {"build": build, "source": source and _located(source)}
        meta = render_template(template, **values | located)
        return Recipe(
            name=values["name"],
            version=values["version"],
            build=build,
            folder=naming.folder_name(plan, values["name"], targets, python),
            files={**files, "meta.yaml": meta},
            provenance=record,
            targets=targets,
            python=python,
            reads=[Path(source.path)] if source and source.path else [],
        )

    def _provenance(
        self, name: str, targets: TargetSet | None, python: str | None, patches: Mapping[str, bytes]
    ) -> dict[str, Any]:
        record = of_request(self.plan, name, self.builder, targets, python)
        if not self.plan.is_compiled(name):
            return record | of_repackaging(self.inventory, name)
        profile, source = self.plan.request.profile, self.sources[name]
        return record | of_compiling(self.inventory, name, profile, source, patches)


def _patch_files(patches: Sequence[Path]) -> dict[str, bytes]:
    return {
        f"patches/{number:02}-{re.sub(r'[^A-Za-z0-9._-]+', '-', path.name)}": path.read_bytes()
        for number, path in enumerate(patches, 1)
    }


def _located(source: Source) -> Source:
    """As conda-build is told of it: a folder by `path`, an archive by `url`."""
    if not source.path:
        return source
    if Path(source.path).is_dir():
        return Source(source.version, path=source.path)
    return Source(source.version, url=Path(source.path).as_uri(), sha256=source.sha256)
