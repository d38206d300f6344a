"""Solves and installs one conda environment. A script, started by `conda.create_environment`.

rattler's threads cannot be interrupted, and can crash an interpreter that is shutting down.
In a process of their own they stop when it is killed, and it leaves without shutting down.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError


async def _create(request: dict[str, Any]) -> None:
    client = rattler.Client.default_client()
    overrides = rattler.VirtualPackageOverrides.from_env()
    if request["glibc"]:
        overrides.libc = rattler.Override.string(request["glibc"])
    records = await rattler.solve(
        request["channels"],
        [rattler.MatchSpec(spec) for spec in request["specs"]],  # as leniently as conda
        gateway=rattler.Gateway(cache_dir=Path(request["repodata"]), client=client),
        virtual_packages=rattler.VirtualPackage.detect(overrides),
    )
    if not request["prefix"]:
        return
    print(*(record.url for record in records), sep="\n", flush=True)
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=Path(request["pkgs"]),
        client=client,
        show_progress=False,
        alternative_target_prefix=request["as_if_in"],
    )


def main() -> int:
    request = json.loads(Path(sys.argv[1]).read_text())
    try:
        asyncio.run(_create(request))
    except Exception as error:
        if isinstance(error, SolverError | InvalidMatchSpecError):
            Path(request["conflict"]).write_text(str(error))
        print("error:", *str(error).split(), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())
