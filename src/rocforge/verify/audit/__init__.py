"""Prove that ROCm binaries will work, by reading them. Nothing inspected is run or loaded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.verify.audit import (
    dependencies,
    glibc,
    run_paths,
    runtime_data,
    runtimes,
    soundness,
    stacks,
    symbol_versions,
    targets,
)
from rocforge.verify.audit.contents import Contents
from rocforge.verify.audit.evidence import Evidence, Fault
from rocforge.verify.audit.layers import Layer, find_layers, served_by
from rocforge.verify.audit.loader import trace
from rocforge.verify.audit.metadata import Version
from rocforge.verify.audit.subject import opened
from rocforge.verify.report import Finding

CHECKS: dict[str, Callable[[Evidence], Iterator[Fault]]] = {
    "elf": soundness.check,
    "targets": targets.check,
    "dependencies": dependencies.check,
    "symbol-versions": symbol_versions.check,
    "glibc": glibc.check,
    "run-paths": run_paths.check,
    "executable-stack": stacks.check,
    "duplicate-runtimes": runtimes.check,
    "runtime-data": runtime_data.check,
}


@dataclass(frozen=True)
class Audit:
    targets: tuple[GpuTarget, ...]
    """The GPUs that every layer serves. Empty also when there is no GPU code: see `layers`."""
    layers: tuple[Layer, ...]
    """With paths named as in the findings."""
    findings: tuple[Finding, ...]
    glibc: Version | None
    """The oldest glibc that can load every binary."""

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def audit(
    paths: Sequence[Path], gpus: Sequence[GpuTarget] = (), scratch: Path | None = None
) -> Audit:
    """Audit libraries, folders, environments, conda packages and wheels.

    Each of `gpus` must be served. Archives are unpacked in `scratch`, one at a time.
    """
    layers: list[Layer] = []
    findings: list[Finding] = []
    floors: list[Version] = []
    for path in dict.fromkeys(paths):
        with opened(path, scratch) as subject:
            contents = Contents(subject)
            links, found = tuple(trace(contents)), tuple(find_layers(contents))
            evidence = Evidence(subject, contents, links, found, tuple(gpus))
            base = Path() if len(paths) == 1 else path if subject.start.is_dir() else path.parent
            layers += [replace(layer, path=base / subject.name(layer.path)) for layer in found]
            findings += [
                Finding(name, fault.severity, str(base / subject.name(fault.path)), fault.message)
                for name, check in CHECKS.items()
                for fault in check(evidence)
            ]
            floors += filter(None, map(glibc.needed_by, contents.binaries))
    return Audit(
        targets=served_by(layers),
        layers=tuple(layers),
        findings=tuple(sorted(dict.fromkeys(findings), key=lambda item: item.severity)),
        glibc=max(floors, default=None),
    )
