"""Time of each channel command at 300 and 3,000 packages, in a folder or in MinIO on loopback.

    python benchmarks/publish.py [--minio] [--large]

The packages are shaped like a build's: 20 that need one another, for each of 15 sets of GPUs, in
one ROCm release or in ten. The solver gets an empty folder in conda-forge's place, so no download
is timed. With --large, a package of 2.1 GiB that does not compress is also published and installed
by real conda, which takes about 13 GB of disk.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rocforge.channel.folder import add_to_folder
from rocforge.files import sha256_of
from rocforge.output import print_table
from rocforge.settings import Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.conda_client import conda_install
from support.minio import running_minio
from support.packages import make_package

GPUS = [f"gfx{number}" for number in (803, 900, 906, 908, "90a", 942, 1010, 1030)]
GPUS += [f"gfx{number}" for number in (1100, 1101, 1102, 1151, 1200, 1201)]
LAYERS = [*(f"rocforge-library{n}" for n in range(18)), "magma", "torch"]


def make_release(folder: Path, rocm: str, revision: int = 0, layers: slice = slice(None)) -> None:
    tag = "rocm" + rocm.replace(".", "")
    make_package(folder, "rocforge-release", rocm, "debian", rocm=rocm)
    for label, gpus in {"multi14x000000": GPUS, **{gpu: [gpu] for gpu in GPUS}}.items():
        make_package(folder, "rocm-gfx", "2", label, rocm=None, targets=gpus)
        number = 1_000_000 * (len(gpus) - 1) + revision
        for position, name in list(enumerate(LAYERS))[layers]:
            below = [f"{other} {rocm} {tag}_*" for other in LAYERS[max(position - 2, 0) : position]]
            make_package(
                folder,
                name,
                rocm,
                f"{tag}_{label}_h{revision:08x}_{number}",
                depends=[*below, f"rocm-gfx 2 {label}", f"rocforge-release {rocm} debian"],
                build_number=number,
                rocm=rocm,
                targets=gpus,
            )


def timed(arguments: Sequence[object], environment: dict[str, str]) -> list[str]:
    argv = [sys.executable, "-m", "rocforge", *map(str, arguments)]
    before, started = os.times(), time.perf_counter()
    subprocess.run(argv, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)
    seconds, after = time.perf_counter() - started, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return [f"{seconds:.2f}", f"{cpu:.2f}"]


def commands(work: Path, releases: int, channel: str) -> dict[str, Sequence[object]]:
    many, fix = work / f"many-{releases}", work / f"fix-{releases}"
    for minor in range(releases):
        make_release(many, f"7.{minor}")
    make_release(fix, "7.0", revision=1, layers=slice(-1, None))
    nightly = ("--to", channel, "--label=nightly")
    return {
        "publish all": ("publish", many, *nightly),
        "publish a fix": ("publish", fix, *nightly),
        "the same again": ("publish", fix, *nightly),
        "list": ("list", channel),
        "log": ("log", channel),
        "verify, no hashes": ("verify", channel, "--no-hash"),
        "verify": ("verify", channel),
        "mirror": ("mirror", channel, "--to", work / f"mirror-{releases}"),
        "mirror again": ("mirror", channel, "--to", work / f"mirror-{releases}"),
        "expire": ("expire", channel, "--keep=1"),
        "promote all": ("promote", channel, "torch"),
        "restore all": ("restore", channel),
        "yank": ("yank", channel, "torch=7.0=*_h00000000_*", "--reason=slow"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minio", action="store_true")
    parser.add_argument("--large", action="store_true")
    options, settings, rows = parser.parse_args(), Settings.from_environment(), []
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        add_to_folder(work / "conda-forge", [])
        environment = {"ROCFORGE_CONDA_FORGE": str(work / "conda-forge")}
        minio = stack.enter_context(running_minio(work, settings)) if options.minio else None
        for releases in (1, 10):
            channel = url = str(work / f"channel-{releases}")
            if minio:
                environment |= minio.environment
                bucket = minio.new_bucket()
                channel, url = f"s3://{bucket}", f"{minio.url}/{bucket}"
            for title, arguments in commands(work, releases, channel).items():
                rows.append([str(300 * releases), title, *timed(arguments, environment)])
        if options.large:
            data = random.Random(0).randbytes(50 << 20) * 43
            arguments = (
                "publish",
                make_package(work, "large", files={"data": data}),
                "--to",
                channel,
            )
            rows.append(["3000", "publish 2.1 GiB", *timed(arguments, environment)])
            conda_install(work / "user", [url], ["large"], settings)
            assert sha256_of(work / "user/env/data") == hashlib.sha256(data).hexdigest()
    print_table(("packages", "command", "seconds", "CPU seconds"), rows)


if __name__ == "__main__":
    main()
