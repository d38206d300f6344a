"""Replacing what the catalog assumes of a ROCm with what the supplier's files show."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

from rocforge.catalog.model import Component, apply_rules, needs_of
from rocforge.catalog.optional import optional_library
from rocforge.catalog.options import Options, Table
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.elf.bundles import BundleCount, read_bundles
from rocforge.elf.glibc import (
    Lowering,
    dotted,
    glibc_needed_by,
    lowering_of,
    minimum_versions,
    obstacles_in,
    parse_glibc,
    with_minimum_versions,
)
from rocforge.elf.kernel_data import files_under, tensile_parts
from rocforge.errors import InputError, MachineError
from rocforge.repack.notices import samples_of
from rocforge.repack.owners import owners_of
from rocforge.repack.selection import (
    Library,
    NotInstalledError,
    RepackSpec,
    Selection,
    rule_to_add,
    select,
)
from rocforge.resolve.graph import ComponentInfo, Graph, Node
from rocforge.settings import DATA, Settings
from rocforge.sources.obtain import declared_version
from rocforge.suppliers.base import RocmInstall
from rocforge.system.cache import Fingerprints, fingerprints

_IDENTITY = DATA / "recipes/common/compiler_identity.sh"
PROGRAMS = "programs"
"""The key of a component's programs among what was supplied for it."""
_SYSTEM_LIBRARIES = ("libc.so.6", "libstdc++.so.6")


Parts = Sequence[Sequence[GpuTarget]]
"""The targets of each bundle, or of each kind of kernel file. A GPU needs all of them."""


def measure(graph: Graph, rocm: RocmInstall, settings: Settings) -> Graph:
    """Take the inventory of `rocm`, and identify its compiler if anything is to be compiled."""
    graph = take_inventory(graph, rocm, settings)
    if not any(node.source for node in graph):
        return graph
    with fingerprints(settings) as hashes:
        compiler = identify_compiler(rocm, graph.root.options.system_dirs, hashes)
    return graph.map(lambda node: replace(node, compiler=compiler) if node.source else node)


def take_inventory(graph: Graph, rocm: RocmInstall, settings: Settings) -> Graph:
    """Measure each component. One error names all that are missing, or every unserved GPU."""
    with fingerprints(settings) as hashes:
        survey = _Survey(graph, rocm, hashes)
        root = survey.node(graph.root.name)
    if survey.missing or not root:
        raise MachineError("\n".join(dict.fromkeys(survey.missing)))
    if survey.unserved:
        raise InputError(
            "\n".join(survey.unserved), "Leave those out of --arch or PYTORCH_ROCM_ARCH."
        )
    stand_in = rocm.stand_in
    return replace(graph, root=root).map(lambda node: replace(node, stand_in=stand_in))


def repack_spec_for(node: Node, external: Iterable[str], private: Mapping[str, str]) -> RepackSpec:
    component = node.component
    return RepackSpec(
        component=node.name,
        libraries=component.libraries,
        optional=component.optional,
        headers=component.headers,
        data=component.data,
        licences=component.licences,
        library_dirs=node.options.library_dirs,
        include_dirs=node.options.include_dirs,
        system_dirs=node.options.system_dirs,
        external=sorted(external),
        private=private,
        compress_gpu_code=node.options.compress_gpu_code,
        experimental_kernels=node.options.experimental_kernels,
        programs=component.programs,
    )


class _Survey:
    """Measures each component once, following the links that its libraries really have."""

    def __init__(self, graph: Graph, rocm: RocmInstall, hashes: Fingerprints) -> None:
        self.missing: list[str] = []
        self.unserved: list[str] = []
        self._graph = graph
        self._rocm = rocm
        self._hashes = hashes
        self._planned = {**graph.libraries, **{node.name: node for node in graph}}
        self._measured: dict[str, Node | None] = {}
        self._sonames: dict[str, list[str]] = {}

    def node(self, name: str, needed_by: tuple[str, ...] = ()) -> Node | None:
        """Return the measured node, or None if the supplier does not have the component."""
        if name in needed_by:
            raise _loop_error([*needed_by[needed_by.index(name) :], name])
        if name not in self._measured:
            self._measured[name] = self._measure(self._planned[name], (*needed_by, name))
        return self._measured[name]

    def _measure(self, node: Node, path: tuple[str, ...]) -> Node | None:
        if node.source:
            return replace(node, deps=self._present((dep.name for dep in node.deps), path))

        policy, owners = self._link_policy(node), self._owners(node)
        widest = repack_spec_for(node, [*policy.from_conda, *owners], policy.private)
        try:
            selection = self._select(node, widest)
        except MachineError as error:
            is_absent = isinstance(error, NotInstalledError)
            if not (is_absent and node.name in self._graph.dispensable):
                self.missing.append(str(error))
                self._present(needs_of(node.component, node.options), path)
            return None

        self._sonames[node.name] = list(selection.libraries)
        linked = _matching(owners, selection.external)
        needs = needs_of(node.component, node.options, linked.values())
        deps = self._present(sorted(needs), path)
        self._check_links(node, linked)
        return replace(
            node,
            version=self._version(node, selection),
            info=self._info(node, selection, policy),
            deps=deps,
        )

    def _select(self, node: Node, spec: RepackSpec) -> Selection:
        selection, place = select(spec, self._rocm.tree), self._rocm.rocm_path
        if not (selection.libraries or selection.headers):
            raise NotInstalledError(
                f"{place} has no {node.name} headers.", f"Install ROCm's {node.name}."
            )
        if lacks_tensile_files(node.component, selection):
            raise MachineError(
                f"{place} has {node.name} without its Tensile files.", f"Install {node.name} again."
            )
        return selection

    def _check_links(self, node: Node, linked: Mapping[str, str]) -> None:
        """Even a dispensable component must be there, in the right version, once it is linked."""
        for soname, owner in linked.items():
            if owner not in self._sonames and owner not in self._graph.dispensable:
                continue  # It is compiled, or it has been named as missing already.
            if soname not in (found := self._sonames.get(owner, [])):
                self.missing.append(
                    f"{node.name} links {soname}, but {self._rocm.rocm_path} has "
                    f"{', '.join(found) or f'no {owner}'}.\nInstall the {owner} of this release."
                )

    def _present(self, names: Iterable[str], path: tuple[str, ...]) -> tuple[Node, ...]:
        return tuple(filter(None, (self.node(name, path) for name in names)))

    def _link_policy(self, node: Node) -> Options:
        """Every rule counts, since a binary may link a library that the catalog did not expect."""
        widest = node.options.extended(*(rule.changes for rule in self._graph.library_rules))
        return apply_rules(widest, node.rules)

    def _owners(self, node: Node) -> dict[str, str]:
        """Map the patterns of the sonames that other components provide to those components."""
        others = [*self._graph.libraries.values(), *node.all_deps]
        return {
            pattern: other.name
            for other in others
            for pattern in other.component.soname_patterns
            if other.name != node.name
        }

    def _info(self, node: Node, selection: Selection, policy: Options) -> ComponentInfo:
        shipped = {**selection.libraries, **selection.private, **selection.programs}
        code, stack = gpu_code_of(selection), node.stack
        self.unserved += shortfalls(node.name, code, stack.targets, stack.supplier)
        requirements = _matching(policy.from_conda, selection.external).values()
        minimums = minimum_versions(library.elf for library in shipped.values())
        floor = node.stack.glibc.version
        lowerings = {name: _lowering(library, floor) for name, library in shipped.items()}
        if lowerings:
            minimums["__glibc"] = f"__glibc >={dotted(max(x.floor for x in lowerings.values()))}"
        programs = {name: self._hashes.of(each.path) for name, each in selection.programs.items()}
        return ComponentInfo(
            requirements=tuple(with_minimum_versions(requirements, minimums)),
            external=tuple(sorted(selection.external)),
            private=_matching(policy.private, selection.private),
            gpu_code=bool(code or selection.data),
            rules=self._rules_used(node, {*selection.external, *selection.private}),
            supplied=self._supplied(selection) | ({PROGRAMS: programs} if programs else {}),
            uses_glibc_compat=any(lowering.uses_compat for lowering in lowerings.values()),
            unserved=wholly_unserved(code, stack.targets),
            glibc_obstacles=tuple(obstacles_in(lowerings)),
        )

    def _rules_used(self, node: Node, linked: set[str]) -> tuple[str, ...]:
        """The rules that apply, and those that explain a library that was not expected."""
        surprises = linked - set(_matching(_library_sources(node.options.table), linked))
        explaining = [
            rule
            for rule in self._graph.library_rules
            if _matching(_library_sources(rule.changes), surprises)
        ]
        return tuple(dict.fromkeys(rule.name for rule in (*node.rules, *explaining)))

    def _version(self, node: Node, selection: Selection) -> str:
        if node.product and (found := declared_version(node.product, selection.headers.values())):
            return found
        rocm, library = self._rocm, next(iter(selection.libraries.values()), None)
        if library and rocm.root and rocm.has_own_versions:
            package = rocm.root.owner(rocm.tree.inside(library.path))
            if package and (number := re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", package.version)):
                return number[1]
        return node.version

    def _supplied(self, selection: Selection) -> dict[str, Any]:
        rocm, hashes = self._rocm, self._hashes
        libraries = {**selection.libraries, **selection.private}
        folders = [*selection.headers.values(), *selection.data.values()]
        paths = [library.path for library in libraries.values()]
        paths += [file for folder in folders for file in samples_of(folder)]
        if not rocm.root:
            others = hashes.of_all([*folders, *selection.licences.values()])
            files = {soname: hashes.of(library.path) for soname, library in libraries.items()}
            # The bill of materials names these, so they are part of the package's name.
            installed = {p.name: p.version for p in owners_of(list(map(str, paths)), None).values()}
            return {"files": files, "other_files": others, "installed": installed}
        owners = filter(None, (rocm.root.owner(rocm.tree.inside(path)) for path in paths))
        packages = {p.name: {"version": p.version, "sha256": p.sha256} for p in owners}
        return {"packages": dict(sorted(packages.items()))}


def identify_compiler(
    rocm: RocmInstall, system_dirs: Sequence[str], hashes: Fingerprints
) -> dict[str, str]:
    """hipcc's version, the hash that ccache knows it by, and that of the libraries it links."""
    hipcc = rocm.rocm_path / "bin/hipcc"
    if not rocm.tree.resolve(hipcc).is_file():
        raise MachineError(f"{hipcc} is missing.", "Install ROCm's compiler, or use FROM=binary.")
    banner = _run(rocm, str(hipcc), "--version")
    if banner.returncode:
        reason = banner.stderr.strip().rpartition("\n")[2]
        raise MachineError(f"{hipcc} does not run: {reason}", "Mend the ROCm installation.")

    identity = _run(rocm, "bash", "-c", _IDENTITY.read_text(), _IDENTITY.name, str(hipcc))
    linked = (path for name in _SYSTEM_LIBRARIES for _, path in rocm.tree.glob(system_dirs, name))
    return {
        "version": "; ".join(line for line in banner.stdout.splitlines() if " version" in line),
        "sha256": identity.stdout.strip(),
        "system_libraries": hashes.of_all(linked),
    }


def _run(rocm: RocmInstall, *argv: str) -> subprocess.CompletedProcess[str]:
    # clang leaves a temporary folder behind, even when it is only asked what it would run.
    with tempfile.TemporaryDirectory(prefix="rocforge-") as scratch:
        # Left to itself, every hipcc finds its device libraries. Given ROCM_PATH, Debian's doesn't.
        variables = {"PATH": rocm.environment["PATH"], "TMPDIR": scratch}
        command = rocm.sandbox.wrap(argv, env=variables, cwd=Path("/"), writable=[Path(scratch)])
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )


def gpu_code_of(selection: Selection) -> dict[str, Parts]:
    """Return the parts of each library and Tensile folder that holds GPU code, by its name."""
    code: dict[str, Parts] = {
        soname: [bundle.targets for bundle in read_bundles(library.path) if bundle.has_device_code]
        for soname, library in {**selection.libraries, **selection.private}.items()
    }
    for destination, folder in selection.data.items():
        if _is_tensile(destination):
            code[destination] = list(map(sorted_targets, tensile_parts(files_under(folder))))
    return {name: parts for name, parts in code.items() if parts}


def lacks_tensile_files(component: Component, selection: Selection) -> bool:
    """Whether the library cannot work without Tensile's files, and its folder was not found."""
    is_required = any(map(_is_tensile, component.data)) and not optional_library(component.name)
    return is_required and not any(map(_is_tensile, selection.data))


def shortfalls(
    component: str, code: Mapping[str, Parts], gpus: Sequence[GpuTarget], supplier: str
) -> Iterator[str]:
    """Yield a sentence for each file and GPU that it should serve and does not."""
    for name, parts in code.items():
        if optional_library(component) or optional_library(name):
            continue
        for gpu in gpus:
            coverage = BundleCount.of(parts, gpu)
            if coverage.is_whole:
                continue
            if _is_tensile(name):
                yield f"{component} from {supplier} lacks Tensile's files for {gpu}."
            else:
                yield f"{name} from {supplier} has {coverage.shortfall}."


def wholly_unserved(code: Mapping[str, Parts], gpus: Sequence[GpuTarget]) -> tuple[GpuTarget, ...]:
    """Return the GPUs for which some library or Tensile folder has nothing at all."""
    return tuple(
        gpu for gpu in gpus if not all(BundleCount.of(parts, gpu).served for parts in code.values())
    )


def _is_tensile(destination: str) -> bool:
    return PurePath(destination).name == "library"


def _lowering(library: Library, floor: str | None) -> Lowering:
    """Find out what the library will need in its package. A floor is never raised."""
    needed = glibc_needed_by([library.elf])
    return lowering_of(library.path, min(parse_glibc(floor), needed) if floor else needed)


def _loop_error(loop: list[str]) -> MachineError:
    last, first = loop[-2:]
    return MachineError(
        f"This ROCm's components need each other in a loop: {' -> '.join(loop)}.",
        rule_to_add(
            f"{last}-without-{first}",
            f"Conda packages cannot form a loop, and {first} brings {last} with it.",
            f'set.not_needed.{last} = ["{first}"]',
        ),
    )


def _library_sources(options: Table) -> dict[str, str]:
    return {**options.get("from_conda", {}), **options.get("private", {})}


def _matching(by_pattern: Mapping[str, str], sonames: Iterable[str]) -> dict[str, str]:
    return {
        soname: value
        for soname in sorted(sonames)
        for pattern, value in by_pattern.items()
        if fnmatchcase(soname, pattern)
    }
