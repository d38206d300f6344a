"""What `rocforge doctor --prefix` adds: every library is read, and the channels are asked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from rocforge.address import Address
from rocforge.catalog.cards import OVERRIDE_VARIABLE
from rocforge.channel.index import Cause, Section
from rocforge.channel.stores import open_store
from rocforge.doctor.environment import Environment
from rocforge.errors import RocforgeError
from rocforge.output import Finding, and_more
from rocforge.resolve.identity import is_for_a_release
from rocforge.verify.audit import Audit, audit
from rocforge.verify.audit.contents import find_text
from rocforge.verify.audit.evidence import is_rocm

# Only whoever made a package can mend these, and it works all the same.
_FOR_PACKAGERS = ("glibc", "run-paths")
_LIBRARY_OF_A_WHEEL = re.compile(r"/site-packages/(?!torch/)(?:.*/)?(lib[^/]*)$")


def audited_environment(prefix: Path) -> Environment:
    listed, result = Environment.read(prefix), audit([prefix], thorough=False)
    layers = [each for each in result.layers if each.required and not _is_aside(str(each.path))]
    drivers = [each.path for each in result.runtimes if each.family in ("hsa-runtime64", "hsakmt")]
    numbered = f"{OVERRIDE_VARIABLE}_%".encode()
    # Files that pip has replaced would be reported again by half of the audit's checks.
    damage = listed.damage or _faults(result)
    return replace(
        listed,
        layers={str(layer.path): layer.serves for layer in layers},
        glibc=result.glibc,
        hip=max((runtime.hip_version for runtime in result.runtimes), default=()),
        has_numbered_overrides=not drivers or any(find_text(path, numbered) for path in drivers),
        damage=[*damage, *_yanked_packages(listed)],
    )


def _is_aside(file: str) -> bool:
    """Wheels such as bitsandbytes bring a library for each CUDA and ROCm, and load at most one."""
    match = _LIBRARY_OF_A_WHEEL.search(file)
    return match is not None and not is_rocm(match[1])


def _faults(result: Audit) -> Iterator[Finding]:
    """The audit's errors that a user would meet, with each cause once."""
    unreadable = {str(layer.path) for layer in result.layers if layer.unreadable}
    for cause in result.causes:
        met = [
            finding
            for finding in cause.findings
            if finding.severity == "error"
            and finding.check not in _FOR_PACKAGERS
            and not _is_aside(finding.file)
            # Whether the layers agree on GPUs that this machine lacks is beside the point.
            and (finding.check != "targets" or finding.file in unreadable)
        ]
        if met:
            others = sorted({finding.file for finding in met} - {met[0].file})
            also = f" The same holds for {and_more(others, most=1)}." if others else ""
            yield replace(met[0], message=met[0].message + also)


def _yanked_packages(environment: Environment) -> Iterator[Finding]:
    """Ask the channels that our packages were installed from whether they have withdrawn any."""
    files: dict[str, set[str]] = defaultdict(set)
    for record in environment.records.values():
        if is_for_a_release(record["build"]) and record.get("url"):
            section, _, name = record["url"].rsplit("/", 2)
            files[section].add(unquote(name))
    for section, names in files.items():
        try:
            store = open_store(section)
            yanked = store.read(store.named or Section()).withdrawn_as(Cause.YANKED)
        except (RocforgeError, OSError):
            message = "It is out of reach, so it is not known whether any package was yanked."
            yield Finding("yanked", "warning", Address(section).public, message)
            continue
        for name in sorted(names & yanked.keys()):
            message = f"Its publisher has withdrawn it: {yanked[name].reason}"
            yield Finding(
                "yanked", "error", name, f"{message.rstrip('.')}. Run `conda update --all`."
            )
