"""Whether packages would install from an index that does not exist yet, plus conda-forge."""

import json
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rocforge.catalog.targets import PROCESSORS, GpuTarget
from rocforge.channel.credentials import redact
from rocforge.channel.records import SUBDIR, Record
from rocforge.channel.repodata import dump_repodata
from rocforge.errors import MachineError
from rocforge.settings import Settings

_WORKER = Path(__file__).with_name("solver_worker.py")


@dataclass(frozen=True)
class Solutions:
    files: Mapping[str, list[str]]
    """For each package that installs: the index's files that it brings, itself included."""
    problems: Mapping[str, str]
    """For each that does not: the solver's explanation."""


class Solver:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def solve(self, records: Mapping[str, Record], files: Iterable[str]) -> Solutions:
        """Solve for each file by itself, with `records` in strict priority over conda-forge."""
        names = {file: records[file]["name"] for file in sorted(files)}
        if not names:
            return Solutions({}, {})
        depends = {spec for record in records.values() for spec in record.get("depends", ())}
        conda_forge = self._settings.conda_forge
        is_path = conda_forge.startswith(("/", "./", "../"))
        request = {
            "names": names,
            "repodata": dump_repodata(SUBDIR, records).decode(),
            "conda_forge": Path(conda_forge).resolve().as_uri() if is_path else conda_forge,
            "cache": str(self._settings.cache / "repodata"),
            "arch_specs": sorted(spec for spec in depends if spec.startswith("__amdgpu_arch")),
            "gpus": [".".join(map(str, GpuTarget(name).version)) for name in sorted(PROCESSORS)],
        }
        worker = subprocess.run(
            [sys.executable, "-P", _WORKER],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if worker.returncode:
            raise MachineError(
                f"Could not check that the packages solve: {redact(worker.stderr.strip())[-600:]}",
                "If conda-forge is out of reach, set ROCFORGE_CONDA_FORGE to a mirror.",
            )
        answers = json.loads(worker.stdout).items()
        return Solutions(
            {file: answer["files"] for file, answer in answers if "files" in answer},
            {file: redact(answer["problem"]) for file, answer in answers if "problem" in answer},
        )
