"""What a package records of how it was made. docs/packages.md lists the fields."""

import hashlib
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from rocforge import __version__
from rocforge.catalog.model import Origin, Source
from rocforge.elf.glibc import dotted
from rocforge.elf.minimum_versions import required_glibc
from rocforge.recipe.recipe import ARCHIVE_FORMAT
from rocforge.recipe.tool import TOOL_VERSION
from rocforge.resolve.graph import Node
from rocforge.resolve.request import TargetSet
from rocforge.system.cache import digest
from rocforge.system.process import redact

FORMAT = 1


def provenance_of(
    node: Node,
    builder: str | None,
    targets: TargetSet | None,
    python: str | None,
    patches: Mapping[str, bytes],
) -> dict[str, Any]:
    platform = node.platform
    record = {
        "format": FORMAT,
        "rocforge": __version__,
        "tool": TOOL_VERSION,
        "archive": ARCHIVE_FORMAT,
        "builder": builder,
        "component": node.name,
        "rocm": str(platform.rocm),
        "supplier": platform.supplier,
        "lock": platform.lock or None,
        "os": platform.system.name,
        "targets": [str(target) for target in targets or ()],
        "python": python,
        "rules": node.info.rules,
        "profile": node.profile,
        "inputs": node.inputs or None,
        "below": digest(sorted(map(_identity, node.all_deps))),
        "glibc_below": dotted(
            required_glibc(spec for dep in node.all_deps for spec in dep.info.requirements)
        ),
    }
    if node.stand_in:
        record["stand_in"] = node.stand_in
    if not node.source:
        return record | {"from": Origin.BINARY, "supplied": node.info.supplied}
    return record | {
        "from": Origin.SOURCE,
        "source": _source(node.source),
        "patches": {path: hashlib.sha256(text).hexdigest() for path, text in patches.items()},
        "compiler": node.compiler,
        "built_against": {dep.name: dep.info.supplied for dep in node.deps},
    }


def _source(source: Source) -> dict[str, Any]:
    origin = redact(str(replace(source, path=None))) if source.is_remote else "local"
    submodules = {folder: part.sha256 for folder, part in source.submodules.items()}
    parts = {"submodules": submodules, "wheels": source.wheels}
    return {"origin": origin, "sha256": source.sha256, "commit": source.commit} | {
        name: hashes for name, hashes in parts.items() if hashes
    }


def _identity(node: Node) -> str:
    """A hash of what a node is made from, which is the same for every set of GPUs."""
    source = node.source and _source(node.source)
    return digest(node.name, node.version, node.inputs, node.info.supplied, source, node.compiler)
