"""Working on compressed bundles on every core, within a fixed amount of memory."""

import ctypes
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")

MEMORY_BUDGET = 200 << 20
"""For all running jobs together. With Python's own needs, a process stays within 300 MB."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def run_within_budget(
    work: Callable[[Key], Result], memory_needs: Mapping[Key, int]
) -> dict[Key, Result]:
    """Call `work` for each key, in threads: zstd, zlib and the hashes all release Python's lock.

    A free core takes the largest job that fits beside the running ones, so that the small jobs
    fill the gaps. A job that is over the budget runs alone.
    """
    waiting, cores = sorted(memory_needs, key=memory_needs.__getitem__), usable_cores()
    running: dict[Future[Result], Key] = {}
    results = {}
    _return_freed_memory()
    with ThreadPoolExecutor(cores) as pool:
        while waiting or running:
            free = MEMORY_BUDGET - sum(memory_needs[key] for key in running.values())
            fitting = bisect_right(waiting, free, key=memory_needs.__getitem__)
            if waiting and len(running) < cores and (fitting or not running):
                key = waiting.pop(fitting - 1 if running else -1)
                running[pool.submit(work, key)] = key
                continue
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                results[running.pop(future)] = future.result()
    return results


def _return_freed_memory() -> None:
    """Stop malloc from keeping up to 64 MiB of what each thread has freed, outside the budget."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 4 << 20)
