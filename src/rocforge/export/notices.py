"""The licences, sources and bill of materials of an export, from those of the packages in it."""

import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.licenses import canonicalize_license_expression

from rocforge.elf.repack.notices import bom
from rocforge.elf.repack.notices.conda import conda_part, installed_records
from rocforge.elf.repack.notices.spdx import reference_to
from rocforge.elf.repack.notices.texts import copy_texts

LICENCES = "share/licenses"

# What core metadata before 2.4 says of licences. It may not stand beside License-Expression.
_OLD_FIELDS = re.compile(
    r"(?m)^(License(-File|-Expression)?:|Classifier: License ::).*\n([ \t].*\n)*"
)


def write_notices(
    prefix: Path, packages: Collection[str], top: Path, name: str, version: str
) -> None:
    """Describe an export, laid out in `top`, that has files of these `packages` in `prefix`."""
    folder, components = top / LICENCES, []
    records = [record for record in installed_records(prefix) if record["name"] in packages]
    # libtorch comes first, so that its licence starts the expression.
    for record in sorted(records, key=lambda record: record["name"] != "libtorch"):
        if ((own := prefix / LICENCES / record["name"]) / bom.BOM).is_file():
            shutil.copytree(own, folder / own.name, dirs_exist_ok=True)
            components += bom.read_components(own)
        else:
            part = _whole_package(record, prefix)
            copy_texts(part.texts, folder)
            components.append(part.as_component())
    bom.write_bom(folder, "generic", name, version, components)


def add_to_dist_info(top: Path, info: Path) -> None:
    """Repeat an export's notices where the tools for wheels look for them."""
    shutil.copytree(
        top / LICENCES,
        info / "licenses",
        ignore=shutil.ignore_patterns(bom.BOM),
        dirs_exist_ok=True,
    )
    (info / "sboms").mkdir(exist_ok=True)
    shutil.copyfile(top / LICENCES / bom.BOM, info / "sboms" / bom.BOM)
    texts = sorted(
        p.relative_to(info / "licenses") for p in info.glob("licenses/**/*") if p.is_file()
    )
    fields = [f"License-Expression: {bom.read_licence(top / LICENCES)}\n"]
    fields += [f"License-File: {path}\n" for path in texts]

    head, _, description = (info / "METADATA").read_text("utf-8").partition("\n\n")
    head = _OLD_FIELDS.sub("", head.rstrip("\n") + "\n")
    head = re.sub(
        r"^Metadata-Version: (1\.\d|2\.[0-3])$", "Metadata-Version: 2.4", head, flags=re.M
    )
    (info / "METADATA").write_text("".join([head, *fields, "\n", description]), "utf-8")


def _whole_package(record: Mapping[str, Any], prefix: Path) -> bom.Part:
    try:
        licence: str = canonicalize_license_expression(record.get("license") or "")
    except ValueError:
        licence = reference_to(record["name"])
    part = conda_part(record, licence, prefix)
    if "GCC-exception" in licence:
        # GCC's libraries carry only their exception. The text that it amends comes with libelf.
        for text in sorted((prefix / LICENCES).glob("*/common-licenses/GPL-3"))[:1]:
            part = replace(part, texts={**part.texts, f"{part.name}/GPL-3": text})
    if not record["build"].startswith("rocm"):
        return part
    # rocforge 0.1 made it, and wrote no bill of materials.
    return replace(
        part,
        purl=bom.purl("conda", part.name, part.version, build=record["build"]),
        source=f"The conda package {part.name} names it, in info/recipe/provenance.json.",
    )
