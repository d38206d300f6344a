"""Check that ROCm binaries will work, by reading them. Nothing inspected is run or loaded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import InputError
from rocforge.output import Finding
from rocforge.system.archives import SUFFIXES
from rocforge.verify.audit import gpu_code, integrity, loading, runtime_data
from rocforge.verify.audit.contents import Contents, reason
from rocforge.verify.audit.evidence import Effort, Evidence, Fault, error
from rocforge.verify.audit.layers import Layer, find_layers, served_by, with_alternatives
from rocforge.verify.audit.loader import trace
from rocforge.verify.audit.loading import Runtime, find_runtimes
from rocforge.verify.audit.subject import Kind, Version, opened


@dataclass(frozen=True)
class FindingGroup:
    findings: tuple[Finding, ...]
    """They share a check and a severity. The first one speaks for the others."""
    other_items: tuple[str, ...] = ()
    """The run paths or libraries that the others name and the first does not."""


def group_by_cause(
    faults: Iterable[tuple[str, Fault]], order: Sequence[str]
) -> tuple[FindingGroup, ...]:
    """Group the faults of named checks: errors first, then in the `order` of the checks."""
    groups: dict[tuple[str, str, str], dict[Finding, str]] = {}
    for check, fault in faults:
        finding = Finding(check, fault.severity, str(fault.path), fault.message)
        key = (fault.severity, check, fault.cause or fault.message)
        groups.setdefault(key, {})[finding] = fault.item
    ordered = sorted(groups, key=lambda key: (key[0], order.index(key[1])))
    return tuple(
        FindingGroup(tuple(groups[key]), tuple(dict.fromkeys(groups[key].values()))[1:])
        for key in ordered
    )


# The worst first: findings are shown in this order.
CHECKS: dict[str, Callable[[Evidence], Iterator[Fault]]] = {
    "files": integrity.check_files,
    "elf": integrity.check_soundness,
    "gpu-code": gpu_code.check_gpu_code,
    "targets": gpu_code.check_targets,
    "tensile": runtime_data.check_tensile,
    "dependencies": loading.check_dependencies,
    "symbol-versions": loading.check_symbol_versions,
    "symbols": loading.check_symbols,
    "glibc": loading.check_glibc,
    "executable-stack": loading.check_stacks,
    "duplicate-runtimes": loading.check_runtimes,
    "runtime-data": runtime_data.check_runtime_data,
    "run-paths": loading.check_run_paths,
}


@dataclass(frozen=True)
class Audit:
    targets: tuple[GpuTarget, ...]
    """The GPUs that every layer serves. Empty also when there is no GPU code: see `layers`."""
    layers: tuple[Layer, ...]
    """With paths named as in the findings."""
    causes: tuple[FindingGroup, ...]
    """The findings in groups, the worst first."""
    glibc: Version | None
    """The oldest glibc that can load every binary."""
    skipped: tuple[str, ...]
    """What was not checked, and why."""
    runtimes: tuple[Runtime, ...]
    """Those that are not in an archive."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for cause in self.causes for finding in cause.findings)

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def audit(
    paths: Sequence[Path],
    gpus: Sequence[GpuTarget] = (),
    scratch: Path | None = None,
    *,
    thorough: bool = True,
) -> Audit:
    """Audit libraries, folders, environments, conda packages and wheels.

    Each of `gpus` must be served. Archives are unpacked in `scratch`, one at a time. Unless the
    audit is `thorough`, it hashes no file and decompresses only a limited amount of GPU code.
    """
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    auditor = _Auditor(tuple(gpus), Effort(thorough, scratch))
    paths = list(dict.fromkeys(paths))
    for path in paths:
        has_files = path.is_dir() or path.name.endswith(SUFFIXES)
        auditor.add(path, Path() if len(paths) == 1 else path if has_files else path.parent)
    return auditor.result(paths[0] if len(paths) == 1 else Path())


@dataclass
class _Auditor:
    gpus: tuple[GpuTarget, ...]
    effort: Effort
    faults: list[tuple[str, Fault]] = field(default_factory=list)
    """Each with the name of its check."""
    builds: list[tuple[str | None, list[Layer]]] = field(default_factory=list)
    """The layers of each thing audited, with its package's name if it was found in a folder."""
    glibc_needs: list[Version] = field(default_factory=list)
    runtimes: list[Runtime] = field(default_factory=list)

    def add(self, path: Path, shown_as: Path, *, is_in_folder: bool = False) -> None:
        """Audit one path. Its files are named from `shown_as`."""
        with opened(path, self.effort.scratch) as audited:
            contents = Contents(audited)
            layers = tuple(find_layers(contents))
            links = tuple(trace(contents))
            evidence = Evidence(audited, contents, links, layers, self.gpus, self.effort)
            for name, check in CHECKS.items():
                faults = check(evidence)
                self._note(name, (replace(f, path=shown_as / audited.name(f.path)) for f in faults))
            named = [replace(layer, path=shown_as / audited.name(layer.path)) for layer in layers]
            self.builds.append((audited.declared.name if is_in_folder else None, named))
            self.glibc_needs += filter(None, map(loading.glibc_needed_by, contents.binaries))
            if not path.name.endswith(SUFFIXES):
                self.runtimes += find_runtimes(evidence)
            archives = {archive: shown_as / audited.name(archive) for archive in contents.archives}
            if audited.kind is Kind.FOLDER and contents.is_empty:
                message = "It holds no library, GPU code, conda package or wheel. Check the path."
                self._note("files", [error(shown_as, message)])
        for archive, shown in archives.items():
            try:
                self.add(archive, shown, is_in_folder=True)
            except InputError as problem:
                message = f"{reason(problem, archive)} {problem.next_step}"
                self._note("files", [error(shown, message, "unreadable archive")])

    def result(self, shown_as: Path) -> Audit:
        layers = with_alternatives(self.builds)
        # The packages of a folder need not be meant for one environment.
        are_one_stack = len(self.builds) > 1 and all(name is None for name, _ in self.builds)
        self._note(
            "targets", gpu_code.check_targets_across(layers, self.gpus, shown_as, are_one_stack)
        )
        return Audit(
            targets=served_by(layers),
            layers=tuple(layers),
            causes=group_by_cause(self.faults, order=list(CHECKS)),
            glibc=max(self.glibc_needs, default=None),
            skipped=self.effort.skipped,
            runtimes=tuple(self.runtimes),
        )

    def _note(self, check: str, faults: Iterable[Fault]) -> None:
        self.faults += [(check, fault) for fault in faults]
