"""From what people type to a plan. Nothing is downloaded before this has passed."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from rocforge.catalog.model import CxxAbi, Origin, Profile, Source, Supplier
from rocforge.catalog.table import Table, load_table
from rocforge.catalog.targets import GpuTarget, parse_targets, sorted_targets
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError
from rocforge.resolve.plan import DEFAULT_TARGET, Plan, Request, TargetSet, make_plan
from rocforge.settings import Settings
from rocforge.suppliers.detect import find_installations, misleading_variables
from rocforge.system.gpus import machine_gpus
from rocforge.system.host import host_system

Choice = TypeVar("Choice", bound=str)

_ARCHIVE = re.compile(r"(https?|file)://.+\.(tar(\.(gz|bz2|xz))?|tgz)", re.IGNORECASE)
_REPOSITORY = re.compile(r"([a-z]+://[^/]*/|\w[\w.-]*@[\w.-]+:).+", re.IGNORECASE)
_LARGEST_PATCH = 50 * 10**6


def plan_for(
    what: str,
    rocm: str,
    arch: str | None = None,
    system: str | None = None,
    supplier: str | None = None,
    origin: str = "source",
    profile: str = "release",
    python: str | None = None,
    source: str | None = None,
    patch: list[str] | None = None,
    build_number: int = 0,
    no_prune: bool = False,
    cxx_abi: str = "cxx11",
) -> Plan:
    table = user_table()
    product, version = table.product(what), RocmVersion.parse(rocm)
    release = table.release(version)
    if not 0 <= build_number < 100:
        raise InputError(f"{build_number} is not a build number.", "Choose one from 0 to 99.")
    usual = table.sources[product.name][release.sources[product.name]]
    request = Request(
        product=product,
        rocm=version,
        targets=requested_targets(arch),
        system=table.system(system) if system else None,
        supplier=choose(supplier, Supplier, "supplier") if supplier else None,
        origin=choose(origin, Origin, "origin"),
        profile=choose(profile, Profile, "profile"),
        pythons=parse_pythons(python or ""),
        source=parse_source(source, usual.version) if source is not None else None,
        patches=tuple(map(_patch, patch or ())),
        build_number=build_number,
        prune=not no_prune,
        cxx_abi=choose(cxx_abi, CxxAbi, "C++ ABI"),
    )
    if request.supplier is Supplier.LOCAL:
        for name, folder in misleading_variables().items():
            raise InputError(f"{name} is {folder}, which holds no ROCm.", "Correct or unset it.")
    installed = [installation.version for installation in find_installations()]
    return make_plan(request, table, installed, host_system(table.systems))


def releases_in(text: str) -> list[str]:
    if text.strip().lower() == "all":
        return [release.version.release for release in load_table().releases]
    words = re.findall(r"(?i)(?:rocm\s+)?[^\s,;]+", text)
    return list(dict.fromkeys(words)) or [text]


def user_table() -> Table:
    rules = Settings.from_environment().rules
    return load_table().with_rules_from(rules) if rules else load_table()


def choose(text: str, choices: Iterable[Choice], kind: str) -> Choice:
    by_name = {str(choice): choice for choice in choices}
    name = text.strip().lower().replace("_", "-")
    if name not in by_name:
        raise InputError(f"{text[:40]!r} is not a known {kind}.", f"Choose {' or '.join(by_name)}.")
    return by_name[name]


def requested_targets(text: str | None) -> TargetSet:
    if text is None:
        here = sorted_targets(GpuTarget(gpu.target.processor) for gpu in machine_gpus())
        return here or (DEFAULT_TARGET,)
    return () if text.strip().lower() == "all" else parse_targets(text)


def parse_pythons(text: str) -> tuple[str, ...]:
    versions = []
    for word in re.findall(r"[^\s,;]+", text.lower()):
        match = re.fullmatch(r"(?:python|py|cp)?=?3\.?(\d{1,2})(?:\.(?:\d+|\*))?", word, re.ASCII)
        if not match:
            raise InputError(f"{word[:40]!r} is not a Python version.", "Write it like 3.12.")
        versions.append(int(match[1]))
    return tuple(f"3.{minor}" for minor in sorted(set(versions)))


def parse_source(text: str, version: str) -> Source:
    """`version` stands until the source's own has been read."""
    text = text.strip()
    if text and _exists(path := Path(text).expanduser()):
        return Source(version, path=str(path.resolve()))
    location = text.removeprefix("git+")
    if _ARCHIVE.fullmatch(location):
        return Source(version, url=location)
    # The first @ in a URL may belong to its user name.
    url, _, ref = location.rpartition("@")
    if ref and ref[0] != "-" and ":" not in ref:
        if _REPOSITORY.fullmatch(url):
            return Source(version, git=url, commit=ref)
        if url and _exists(path := Path(url).expanduser()):
            return Source(version, git=str(path.resolve()), commit=ref)
    raise InputError(
        f"There is no source at {text[:200]!r}.",
        "Name a folder, a tar archive, or a git repository as URL@REF.",
    )


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as a name that is too long
        return False


def _patch(text: str) -> Path:
    path = Path(text).expanduser()
    if not _exists(path) or not path.is_file():
        raise InputError(f"There is no patch at {text[:200]!r}.", "Name a file made by git diff.")
    if path.stat().st_size > _LARGEST_PATCH:
        raise InputError(f"{path} is over 50 MB.", "Use --source for a change that large.")
    if not re.search(rb"^(@@ |\*\*\* |diff --git )", path.read_bytes(), re.MULTILINE):
        raise InputError(f"{path} is not a patch.", "Name a file made by git diff or diff -u.")
    return path.resolve()
