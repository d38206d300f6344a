"""PyTorch's checks on an environment that someone has already installed, on this machine."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocforge.catalog.targets import parse_targets
from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError
from rocforge.products.pytorch import checks as pytorch
from rocforge.progress import Progress
from rocforge.roots.sandbox import HostSandbox
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct, run_suite
from rocforge.verify.smoke.emulator import Emulator
from rocforge.verify.smoke.environment import DryRun, TestEnvironment


def check_environment(
    prefix: Path,
    launcher: Sequence[str],
    emulator: Emulator | None,
    progress: Progress,
    *,
    own_tests: bool = False,
) -> list[Outcome]:
    """The question here is whether PyTorch works on this machine, so no dry-run GPU is used."""
    if not (prefix / "bin/python").is_file():
        raise InputError(
            f"{prefix} is not an environment with a Python.",
            "Name a package, or the folder of an environment that has PyTorch.",
        )
    with tempfile.TemporaryDirectory(prefix="rocforge-") as folder:
        environment = TestEnvironment(
            prefix.resolve(),
            Path(folder),
            HostSandbox(),
            launcher=launcher,
            emulator=emulator,
            dry_run=DryRun.OFF,
            own_tests=own_tests,
        )
        with progress.step(f"Testing PyTorch in {prefix}"):
            return run_suite("pytorch", _checks(environment), progress)


def _checks(environment: TestEnvironment) -> Iterator[Outcome]:
    """Hold PyTorch to what conda says that it installed, or else to what it says of itself."""
    build = pytorch.ask(environment, "build")
    if not build["hip"]:
        yield Outcome("HIP", "failed", f"torch {build['version']} is not a ROCm build")
        return
    records = (
        json.loads(path.read_bytes()) for path in environment.prefix.glob("conda-meta/*.json")
    )
    installed = {record["name"]: record for record in records}
    version = installed.get("pytorch", build)["version"].partition("+")[0]
    rocm = installed.get("rocforge-release", {}).get("version", build["hip"])
    label = installed.get("rocm-gfx", {}).get("build", "")
    chosen = [name for name in build["targets"] if name in re.split(r"[^a-z\d]+", label)]
    names = chosen or build["targets"]
    product = TestedProduct(
        "pytorch",
        version,
        RocmVersion.parse(".".join(rocm.split(".")[:2])),
        parse_targets(",".join(names)) if names else (),
    )
    yield from pytorch.checks(environment, product)
