"""Running a job graph on a Dask cluster. Packages go from job to job through a channel."""

import logging
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rocforge.errors import BuildError, MachineError, RocforgeError, error_for
from rocforge.pipeline.matrix import MatrixJob
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.cache import digest
from rocforge.system.process import Log, redact, tethered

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
    # Dask would log a lost scheduler with a traceback, and that is reported below.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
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
        failures: dict[str, BaseException | None] = {}
        for count, future in enumerate(distributed.as_completed(futures.values()), 1):
            name, state = names[future.key], "published"
            # When the scheduler goes, Dask cancels the futures, and they have no exception.
            if future.status != "finished":
                failures[name] = future.exception() if future.status == "error" else None
                state = "failed" if isinstance(failures[name], RocforgeError) else "was lost"
            progress.note(f"    [{count}/{len(jobs)}] {name} {state}")
    if failures:
        raise _summary(failures)


def _summary(failures: Mapping[str, BaseException | None]) -> RocforgeError:
    """Name every job that was not published, with the cause and the exit code of the first."""
    first, jobs = next(iter(failures.values())), f"Not published: {', '.join(failures)}."
    if isinstance(first, RocforgeError):
        return type(first)(str(first), jobs)
    return BuildError(
        f"The cluster lost a job: {first or 'the scheduler stopped, or cancelled it'}. {jobs}",
        "Run the same command again. What was published is not built twice.",
    )


def run_job(arguments: Sequence[str], delivery: Delivery, *_after: None) -> None:
    """Runs on a worker, with that machine's settings and credentials."""
    settings = Settings.from_environment()
    settings.scratch.mkdir(parents=True, exist_ok=True)
    channel = [delivery.channel, f"--label={delivery.label}"]
    log = Log.start(f"job-{digest(arguments, channel)}", settings)
    with tempfile.TemporaryDirectory(prefix="job-", dir=settings.scratch) as output:
        options = [*delivery.build_options, "-o", output, "--channel", *channel]
        _rocforge(log, "build", *arguments, *options)
        _rocforge(log, "publish", output, "--allow-quick", "--to", *channel)


def _rocforge(log: Log, *arguments: str) -> None:
    """Run a command in a process of its own, which ends with the worker."""
    command = tethered([sys.executable, "-m", "rocforge", *arguments], env={})
    exit_code, lines = log.capture(command, Progress().note, shown=["rocforge", *arguments])
    if exit_code:
        message = "\n".join(lines[-40:]).rpartition("\nerror: ")[2].removeprefix("error: ")
        raise error_for(exit_code)(message.strip())
