"""Verifying an export: the archive is audited, then used where there is no ROCm or conda."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from rocforge.catalog.model import Supplier
from rocforge.elf.linkage import is_elf
from rocforge.export.archive import files_in
from rocforge.export.bundle import FROM_THE_SYSTEM
from rocforge.export.export import Export
from rocforge.export.interpreter import install_wheel
from rocforge.export.libtorch import TOP, Libtorch
from rocforge.export.wheel import Wheel
from rocforge.files import sha256_of
from rocforge.products.pytorch import checks as pytorch
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.archives import unpack
from rocforge.system.conda import tool_environment
from rocforge.verify.driver import verify
from rocforge.verify.report import Outcome, Report
from rocforge.verify.smoke import libraries, old_glibc
from rocforge.verify.smoke.environment import TestEnvironment, clean_system, dry_run_for

_NOTHING_EXPORTED = "Nothing was exported."


@dataclass(frozen=True)
class ExportVerifier:
    export: Export
    archive: Path
    folder: Path
    """For whatever has to be unpacked and installed."""
    settings: Settings
    progress: Progress

    def of_wheel(self, wheel: Wheel) -> Report:
        return self._verify(self.archive, self._using_wheel(wheel))

    def of_libtorch(self, libtorch: Libtorch, laid_out: Path) -> Report:
        """An archive without its dependencies is given those that were left out of it."""
        unpacked = self.folder / "unpacked"
        unpacked.mkdir(parents=True)
        unpack(self.archive, unpacked)
        if not libtorch.with_dependencies:
            for source in files_in(laid_out):
                if not (place := unpacked / source.relative_to(laid_out)).exists():
                    place.parent.mkdir(parents=True, exist_ok=True)
                    os.link(source, place)
        return self._verify(unpacked / TOP, self._using_libtorch(unpacked / TOP))

    def _using_wheel(self, wheel: Wheel) -> Iterator[Outcome]:
        built = self.export.built
        needs = [*wheel.requirements, *map(Requirement, _of_the_tests(built.depends))]
        environment, python = install_wheel(
            self.archive, needs, built, self.folder, self.settings, self.progress
        )
        yield Outcome("pip install", "passed", f"into {python}")
        yield from self._loading(
            environment, environment.prefix / f"lib/python{built.python}/site-packages/torch"
        )
        yield from pytorch.checks(environment, replace(built.subject, targets=self.export.targets))

    def _using_libtorch(self, top: Path) -> Iterator[Outcome]:
        built, tools = self.export.built, ["cmake", "make"]
        sandbox, _ = clean_system(built.supplier, built.system, self.settings, self.progress, tools)
        cmake = Path("cmake")
        if built.supplier is Supplier.LOCAL:
            cmake = tool_environment(["cmake"], self.settings, self.progress) / "bin/cmake"
        environment = TestEnvironment(
            top, self.folder / "programs", sandbox, dry_run=dry_run_for(built.supplier)
        )
        environment.folder.mkdir()
        yield from self._loading(environment, top)
        yield pytorch.cmake_project(environment, top, cmake)

    def _loading(self, environment: TestEnvironment, top: Path) -> Iterator[Outcome]:
        paths = [path for path in sorted(top.glob("lib/**/lib*.so*")) if is_elf(path)]
        yield from libraries.of_files(environment, paths, self.export.targets, FROM_THE_SYSTEM)
        yield from old_glibc.checks(
            environment, paths, self.settings, self.progress, from_outside=FROM_THE_SYSTEM
        )

    def _verify(self, path: Path, suite: Iterator[Outcome]) -> Report:
        result = verify(path, self.export.targets, lambda _: suite, self.folder, self.progress)
        result.require_passed(self.archive.name, _NOTHING_EXPORTED)
        return Report(
            file=self.archive.name,
            sha256=sha256_of(self.archive),
            rocm=self.export.built.subject.rocm.release,
            profile=self.export.built.profile,
            targets=tuple(map(str, result.audit.targets)),
            findings=result.audit.findings,
            outcomes=result.outcomes,
        )


def _of_the_tests(depends: Sequence[str]) -> list[str]:
    """The smoke test imports both. NumPy is held to what conda would install."""
    return [next((spec for spec in depends if spec.startswith("numpy ")), "numpy"), "pyyaml"]
