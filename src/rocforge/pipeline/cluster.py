"""Running a job graph on a Dask cluster. Packages go from job to job through a channel."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from rocforge.errors import BuildError, MachineError, RocforgeError
from rocforge.pipeline.matrix import MatrixJob
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.process import redact, tethered

_SECONDS_TO_CONNECT = 10


@dataclass(frozen=True)
class Delivery:
    """What every job is told besides what to build."""

    channel: str
    label: str
    build_options: Sequence[str] = ()


def run_on_cluster(
    jobs: Sequence[MatrixJob], scheduler: str, delivery: Delivery, progress: Progress
) -> None:
    """A job whose worker dies starts again on another. One that fails stops only its dependents."""
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise MachineError(
            "--scheduler needs Dask.",
            'Install the dask extra: pip install ".[dask]" in the checkout.',
        ) from error
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise MachineError(
            f"No Dask scheduler answers at {redact(scheduler)}.", "Start one, or check the address."
        ) from error

    with client:
        futures: dict[str, distributed.Future[object]] = {}
        for job in jobs:
            after = [futures[need] for need in job.needs]
            futures[job.id] = client.submit(run_job, job.arguments(), delivery, *after, pure=False)
        names = {future.key: name for name, future in futures.items()}
        progress.note(f"==> {len(jobs)} jobs sent to {redact(scheduler)}")
        failures = []
        for count, future in enumerate(distributed.as_completed(futures.values()), 1):
            failure = future.exception()
            state = "failed" if failure else "published"
            progress.note(f"    [{count}/{len(jobs)}] {names[future.key]} {state}")
            failures += [failure] if failure else []
    if failures:
        first = failures[0]
        raise first if isinstance(first, RocforgeError) else BuildError(f"A job was lost: {first}")


def run_job(arguments: Sequence[str], delivery: Delivery, *_after: None) -> None:
    """Runs on a worker, with that machine's settings and credentials."""
    scratch = Settings.from_environment().scratch
    scratch.mkdir(parents=True, exist_ok=True)
    channel = [delivery.channel, f"--label={delivery.label}"]
    with tempfile.TemporaryDirectory(prefix="job-", dir=scratch) as output:
        _rocforge("build", *arguments, *delivery.build_options, "-o", output, "--channel", *channel)
        _rocforge("publish", output, "--allow-quick", "--to", *channel)


def _rocforge(*arguments: str) -> None:
    """In a process of its own, which ends with the worker."""
    command = tethered([sys.executable, "-m", "rocforge", *arguments], env={})
    lines = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stderr or ():
            sys.stderr.write(line)
            lines.append(line)
    if process.returncode:
        kinds = {kind.exit_code: kind for kind in RocforgeError.__subclasses__()}
        message = "".join(lines[-40:]).rpartition("\nerror: ")[2].removeprefix("error: ").strip()
        raise kinds.get(process.returncode, BuildError)(message)
