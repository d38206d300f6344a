"""Sets of packages are tested at the same time. Shell commands stand in for their programs."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest

from rocforge.catalog.targets import GpuTarget
from rocforge.errors import CheckFailedError, OutOfTimeError
from rocforge.pipeline.run import time_limit
from rocforge.roots.sandbox import HostSandbox
from rocforge.verify.smoke.environment import TestEnvironment
from rocforge.verify.smoke.gpu import Device


@pytest.fixture
def environment(tmp_path):
    return TestEnvironment(tmp_path / "prefix", tmp_path, HostSandbox())


def test_steps_that_run_together_are_shown_in_turn(progress, shown):
    both_at_work = Barrier(2, timeout=60)

    def first(own):
        both_at_work.wait()
        own.note("of the first")
        return 1

    def second(own):
        own.note("of the second")
        both_at_work.wait()
        return 2

    assert progress.steps_at_once({"A": first, "B": second}, 2, Event()) == [1, 2]
    assert shown.getvalue().splitlines() == ["==> A", "of the first", "==> B", "of the second"]


@pytest.mark.parametrize("error", [CheckFailedError, OutOfTimeError])
def test_a_failure_or_the_time_limit_ends_the_other_programs(environment, progress, error):
    os.mkfifo(pipe := environment.folder / "pipe")
    ends = []

    def first(_):
        ends.append(pipe.open())  # This waits until the other program runs.
        if error is CheckFailedError:
            raise CheckFailedError("A is wrong.")
        os.kill(os.getpid(), signal.SIGALRM)
        environment.called_off.wait()

    steps = {"A": first, "B": lambda _: environment.run("sh", "-c", "exec sleep 900 >pipe")}
    with pytest.raises(error), time_limit(900):
        progress.steps_at_once(steps, 2, environment.called_off)
    with ends[0] as end:
        assert end.read() == ""  # The pipe has closed, so its writer is gone.


def test_a_real_gpu_runs_one_program_at_a_time(environment):
    device = Device(environment, "gpu", GpuTarget("gfx1100"), {}, environment.prefix)
    script = "mkdir in-use && sleep 0.2 && rmdir in-use"
    with ThreadPoolExecutor(3) as pool:
        traces = list(pool.map(lambda _: device.trace("sh", "-c", script), range(3)))
    assert [trace.error for trace in traces] == [None] * 3
