"""Reading a build's output: how far it has got, and what went wrong first."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocforge.errors import BuildError, MachineError, RocforgeError
from rocforge.progress import Progress
from rocforge.recipe.recipe import Cost
from rocforge.system.process import FULL_DISK, Log, redact

_NINJA = re.compile(r"\[(\d+)/(\d+)\] (?:.*CMakeFiles/(\S+)\.o$)?")
_OFFLINE = re.compile(r"CondaHTTPError|CondaSSLError|UnavailableInvalidChannel")
# Most telling first. conda-build's own traceback comes last and only says that the script failed.
_ERRORS = (
    FULL_DISK,
    _OFFLINE,
    re.compile(r"the compiler crashed twice"),
    re.compile(r"^\s*(\S+: )?(fatal )?error: |undefined reference|: (command )?not found$"),
    re.compile(r"^CMake Error"),
    re.compile(r"Hunk #\d+ FAILED|can't find file to patch|^make.*: (\*\*\*|\S+: No such file)"),
    re.compile(r"^[\w.]*(Error|Exception)\b.*: \S"),
)
# These go on over the following lines.
_CONTINUED = re.compile(r"CMake Error|:$")


class Meter:
    """Turns ninja's status lines into progress. Files differ in cost a thousandfold."""

    def __init__(self, costs: Mapping[str, Cost], progress: Progress) -> None:
        self._costs = costs
        self._progress = progress
        self._extra = sum((cost.each - 1) * cost.files for cost in costs.values())
        self._extra_done = 0.0

    def read(self, line: str) -> None:
        if status := _NINJA.match(line):
            done, total = int(status[1]), int(status[2])
            source = status[3] or ""
            if cost := self._costs.get(source) or self._costs.get(source.partition("/")[0]):
                self._extra_done += cost.each - 1
            share = (done + self._extra_done) / (total + self._extra)
            self._progress.advance(done, total, "files", share)


def run_logged(command: Sequence[str], log: Path, meter: Meter, failure: str) -> None:
    exit_code, lines = Log(log).capture(command, lambda line: meter.read(line.rstrip()))
    if exit_code:
        raise explain(lines, failure, log)


def explain(lines: Sequence[str], failure: str, log: Path) -> RocforgeError:
    error = first_error([redact(line) for line in lines])
    cause, where = f"{failure}:\n  {error}", f"The full log is {log}"
    if FULL_DISK.search(error):
        return MachineError(cause, f"Free some space and run it again; no object is lost.\n{where}")
    if _OFFLINE.search(error):
        return MachineError(cause, f"Check the network, or set ROCFORGE_CONDA_FORGE.\n{where}")
    return BuildError(cause, where)


def first_error(lines: Sequence[str]) -> str:
    lines = [line.rstrip() for line in lines if line.strip()]
    for pattern in _ERRORS:
        for number, line in enumerate(lines):
            if pattern.search(line):
                shown = lines[number : number + (4 if _CONTINUED.search(line) else 1)]
                return "\n  ".join(line.strip()[:400] for line in shown)
    return lines[-1][:400] if lines else "it printed nothing"
