"""Solves for packages one at a time. A script, started by `solver.Solver`: JSON in, JSON out.

rattler's threads cannot be interrupted, and can crash an interpreter that is shutting down.
A publisher must exit with the code that it means, so they get a process of their own.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

_ARCH = "__amdgpu_arch"
# A machine that is new enough for any floor, yet inside the usual `<3.0.a0` on glibc.
_MACHINE = {"__unix": "0", "__linux": "999", "__glibc": "2.999", "__archspec": "1"}


class _Session:
    def __init__(self, request: dict[str, Any]) -> None:
        self._gpus: list[str] = request["gpus"]
        self._conda_forge = rattler.Channel(request["conda_forge"])
        self._gateway = rattler.Gateway(
            cache_dir=Path(request["cache"]), client=rattler.Client.default_client()
        )
        self._channel = rattler.Channel("file:///candidate")
        self._index = rattler.SparseRepoData.from_bytes(
            self._channel, "linux-64", request["repodata"].encode()
        )
        self._arch_specs: list[str] = request["arch_specs"]

    async def solve(self, name: str, file: str) -> dict[str, Any]:
        """Either the files that come from this channel, or why there is no solution."""
        try:
            records = self._index.load_records(name, rattler.PackageFormatSelection.BOTH)
            record = next(record for record in records if record.file_name == file)
            spec = rattler.MatchSpec(f"{name} =={record.version} {record.build}")
            own = [depend for depend in record.depends if depend.startswith(_ARCH)]
            # One that needs no particular GPU may rest on one that does.
            gpus = self._gpus_for(own) or [None, *self._gpus_for(self._arch_specs)]
        except (OSError, InvalidMatchSpecError) as error:
            return {"problem": f"Its metadata cannot be read: {error}"}
        problems = []
        for gpu in gpus:
            try:
                solution = await rattler.solve(
                    [self._index, self._conda_forge],
                    [spec],
                    gateway=self._gateway,
                    platforms=["linux-64", "noarch"],
                    virtual_packages=_machine(gpu),
                )
            except SolverError as error:
                problems.append(str(error))
            else:
                ours = (r for r in solution if r.url.startswith(self._channel.base_url))
                return {"files": [record.file_name for record in ours]}
        return {"problem": problems[0]}

    def _gpus_for(self, specs: list[str]) -> list[str | None]:
        """A real GPU for each of these specs that any GPU meets."""
        build = rattler.BuildString("0")
        records = {v: rattler.PackageRecord(_ARCH, v, build, 0, "linux-64") for v in self._gpus}
        found = (
            next((gpu for gpu, record in records.items() if spec.matches(record)), None)
            for spec in map(rattler.MatchSpec, specs)
        )
        return [*dict.fromkeys(gpu for gpu in found if gpu)]


def _machine(gpu: str | None) -> list[rattler.GenericVirtualPackage]:
    versions = _MACHINE | {"__amdgpu": "0"} | ({_ARCH: gpu} if gpu else {})
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name),
            rattler.Version(version),
            rattler.BuildString("x86_64" if name == "__archspec" else "0"),
        )
        for name, version in versions.items()
    ]


async def _answer(request: dict[str, Any]) -> dict[str, Any]:
    session = _Session(request)
    return {file: await session.solve(name, file) for file, name in request["names"].items()}


def main() -> int:
    try:
        print(json.dumps(asyncio.run(_answer(json.load(sys.stdin)))), flush=True)
    except Exception as error:
        print(*str(error).split(), file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())
