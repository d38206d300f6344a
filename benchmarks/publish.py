"""Time to add one package to a channel of 1,000, in a folder and in MinIO on loopback.

    python benchmarks/publish.py [--large]

The solver gets an empty folder in conda-forge's place, so no download is timed. With --large, a
package of 2.1 GiB that does not compress is also published to both and installed by real conda,
which takes about 13 GB of disk.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rocforge.channel.folder import add_to_folder
from rocforge.cli.output import print_table
from rocforge.files import sha256_of
from rocforge.settings import Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.conda_client import conda_install
from support.minio import running_minio
from support.packages import make_package


def publish(what: Path, location: str, environment: dict[str, str]) -> list[str]:
    argv = [sys.executable, "-m", "rocforge", "publish", what, "--to", location]
    before, started = os.times(), time.perf_counter()
    subprocess.run(argv, env=os.environ | environment, capture_output=True, check=True)
    seconds, after = time.perf_counter() - started, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return [f"{seconds:.2f}", f"{cpu:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--large", action="store_true")
    large = parser.parse_args().large
    settings, rows = Settings.from_environment(), []
    with (
        tempfile.TemporaryDirectory() as name,
        running_minio(work := Path(name), settings) as minio,
    ):
        add_to_folder(work / "conda-forge", [])
        environment = minio.environment | {"ROCFORGE_CONDA_FORGE": str(work / "conda-forge")}
        for n in range(1000):
            make_package(work / "many", f"p{n}", depends=[f"p{n // 10}"] if n else [])
        one = make_package(work, "one", depends=["p999"])
        steps = {"1,000 packages": work / "many", "one more": one, "the same again": one}
        if large:
            data = random.Random(0).randbytes(50 << 20) * 43
            steps["2.1 GiB"] = make_package(work, "large", files={"data": data})
        bucket = minio.new_bucket()
        for store, location, url in (
            ("folder", str(work / "channel"), str(work / "channel")),
            ("MinIO", f"s3://{bucket}", f"{minio.url}/{bucket}"),
        ):
            rows += [[store, s, *publish(path, location, environment)] for s, path in steps.items()]
            if large:
                with tempfile.TemporaryDirectory(dir=work) as user:
                    conda_install(Path(user), [url], ["large"], settings)
                    assert sha256_of(Path(user, "env/data")) == hashlib.sha256(data).hexdigest()
    print_table(("store", "published", "seconds", "CPU seconds"), rows)


if __name__ == "__main__":
    main()
