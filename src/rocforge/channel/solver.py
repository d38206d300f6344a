"""What the real solver would install from an index, which need not be published yet."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from rocforge.address import redact
from rocforge.channel.records import SUBDIR, Record, dump_repodata, exact_spec
from rocforge.channel.series import name_in, needed_names, requirements
from rocforge.resolve.identity import ARCH_PACKAGE, GPU_MUTEX, RELEASE_MUTEX
from rocforge.settings import Settings
from rocforge.system.conda import ask_rattler

_Key = TypeVar("_Key", bound=Hashable)

# A machine that is new enough for any floor, yet inside the usual `<3.0.a0` on glibc.
_MACHINE = {"__unix": "0", "__linux": "999", "__glibc": "2.999", "__archspec": "1", "__amdgpu": "0"}
# The oldest that our packages run on: RHEL 8.
_OLD_MACHINE = _MACHINE | {"__linux": "4.18", "__glibc": "2.28"}
_NAME = re.compile(r"[\w.-]*")
_GPU_VERSION = re.compile(r"\d+(?:\.\d+){0,2}")
_ONE_VERSION = re.compile(r"==[\w.]+")

_Pins = frozenset[tuple[str, str]]
"""The one GPU set and the one release, or either or neither, to which something is bound."""


@dataclass(frozen=True)
class Solutions(Generic[_Key]):
    files: Mapping[_Key, list[str]]
    """For each question that has a solution: the index's files in it."""
    problems: Mapping[_Key, str]
    """For each other: the solver's explanation."""
    outside: Mapping[str, Record] = field(default_factory=dict)
    """For a mirror: conda-forge's records in any of the solutions, by file name."""


@dataclass(frozen=True)
class _Question:
    specs: Sequence[str]
    machines: Sequence[Mapping[str, str]]
    """The virtual packages of each machine to try. The first that can install it counts."""
    pins: _Pins


class Solver:
    """The records that it is given have strict priority over conda-forge."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def solve(self, records: Mapping[str, Record], files: Iterable[str]) -> Solutions[str]:
        """Solve for each file by itself, on a machine with whichever GPU it asks for."""
        return self._ask(records, _questions_for(records, sorted(files)))

    def problems(self, records: Mapping[str, Record], files: Iterable[str]) -> Mapping[str, str]:
        """The same, but only why files do not install. One in another's solution is not tried."""
        needed = {name for record in records.values() for name in needed_names(record)}
        ordered = sorted(files, key=lambda file: (records[file]["name"] in needed, file))
        return self._ask(records, _questions_for(records, ordered), skip_found=True).problems

    def solve_specs(
        self,
        records: Mapping[str, Record],
        questions: Mapping[_Key, Sequence[str]],
        *,
        alone: bool = False,
    ) -> Solutions[_Key]:
        """Solve for each list of specs, as a client does that knows nothing of the GPU.

        `alone` leaves conda-forge out, and with it every dependency that `records` cannot meet
        under any version.
        """
        if alone:
            records = _without_outside_dependencies(records)
        return self._ask(records, _questions_about(records, questions, [_MACHINE]), alone=alone)

    def solve_for_mirror(
        self, records: Mapping[str, Record], questions: Iterable[tuple[str, ...]]
    ) -> Solutions[tuple[str, ...]]:
        """Solve for each tuple of specs so that it installs on as many machines as can be."""
        by_specs = {specs: specs for specs in questions}
        asked = _questions_about(records, by_specs, [_OLD_MACHINE, _MACHINE])
        return self._ask(records, asked, for_mirror=True)

    def _ask(
        self,
        records: Mapping[str, Record],
        questions: Mapping[_Key, _Question],
        *,
        alone: bool = False,
        skip_found: bool = False,
        for_mirror: bool = False,
    ) -> Solutions[_Key]:
        if not questions:
            return Solutions({}, {})
        # A solve reads every record of every name that it meets. Given only the records that the
        # mutexes allow, it takes the same time in a channel of any number of GPUs and releases.
        records_by_pins: dict[_Pins, dict[str, Record]] = defaultdict(dict)
        for file, record in records.items():
            records_by_pins[_pins_of(record)][file] = record
        keys_by_pins: dict[_Pins, list[_Key]] = defaultdict(list)
        for key, question in questions.items():
            keys_by_pins[question.pins].append(key)

        def batch(pins: _Pins) -> dict[str, object]:
            fitting = (part for other, part in records_by_pins.items() if _agree(pins, other))
            allowed = {file: record for part in fitting for file, record in part.items()}
            return {
                "repodata": dump_repodata(SUBDIR, allowed).decode(),
                "questions": [
                    {
                        "specs": questions[key].specs,
                        "machines": questions[key].machines,
                        "file": key if skip_found else None,
                    }
                    for key in keys_by_pins[pins]
                ],
            }

        answers = ask_rattler(
            "solve_each",
            {"batches": [batch(pins) for pins in keys_by_pins], "for_mirror": for_mirror},
            [] if alone else ["conda-forge"],
            self._settings,
            "Could not check that the packages solve",
        )
        keys = (key for group in keys_by_pins.values() for key in group)
        pairs = list(zip(keys, answers, strict=True))
        return Solutions(
            {key: answer["files"] for key, answer in pairs if "files" in answer},
            {key: redact(answer["problem"]) for key, answer in pairs if "problem" in answer},
            {file: r for _, answer in pairs for file, r in answer.get("outside", {}).items()},
        )


def _questions_about(
    records: Mapping[str, Record],
    questions: Mapping[_Key, Sequence[str]],
    machines: Sequence[Mapping[str, str]],
) -> dict[_Key, _Question]:
    pins_by_name: dict[str, _Pins] = {}
    for record in records.values():
        pins = _pins_of(record)
        pins_by_name[record["name"]] = pins_by_name.get(record["name"], pins) & pins

    def question(specs: Sequence[str]) -> _Question:
        pins = _pins_of({"depends": specs})
        pins = pins.union(*(pins_by_name.get(name_in(spec), ()) for spec in specs))
        return _Question(specs, machines, pins)

    return {key: question(specs) for key, specs in questions.items()}


def _questions_for(records: Mapping[str, Record], files: Sequence[str]) -> dict[str, _Question]:
    # A package that needs no particular GPU may rest on one that does.
    any_machine = [_MACHINE, *_machines_for(records.values())] if files else []
    return {
        file: _Question(
            [exact_spec(records[file])],
            _machines_for([records[file]]) or any_machine,
            _pins_of(records[file]),
        )
        for file in files
    }


def _machines_for(records: Iterable[Record]) -> list[dict[str, str]]:
    """Return a machine for each GPU that is asked for. For a range, it has the first one named."""
    specs = {
        spec for r in records for spec in r.get("depends", ()) if name_in(spec) == ARCH_PACKAGE
    }
    gpus = {match[0] for spec in specs if (match := _GPU_VERSION.search(spec))}
    return [_MACHINE | {ARCH_PACKAGE: gpu} for gpu in sorted(gpus)]


def _pins_of(record: Record) -> _Pins:
    pins = set()
    for name, spec in requirements(record):
        if name == GPU_MUTEX and spec.build and _NAME.fullmatch(spec.build):
            pins.add((name, spec.build))
        elif name == RELEASE_MUTEX and _ONE_VERSION.fullmatch(spec.version or ""):
            pins.add((name, str(spec.version)))
    return frozenset(pins)


def _agree(first: _Pins, second: _Pins) -> bool:
    values = dict(first)
    return all(values.get(mutex, value) == value for mutex, value in second)


def _without_outside_dependencies(records: Mapping[str, Record]) -> dict[str, Record]:
    ours = {record["name"] for record in records.values()}

    def stays(spec: str) -> bool:
        return name_in(spec) in ours or spec.startswith("__")

    return {
        file: record | {"depends": list(filter(stays, record.get("depends", ())))}
        for file, record in records.items()
    }
