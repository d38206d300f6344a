"""What long work shows while it runs. It goes to stderr; stdout is for results."""

import io
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TextIO, TypeVar

_SECONDS_BETWEEN_LOG_LINES = 30.0
_LONGEST_SILENCE = 45.0
_ENOUGH_TO_JUDGE = 0.02
_ITEMS_AT_ONCE = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes:02} min"
    return f"{minutes} min {seconds:02} s" if minutes else f"{seconds} s"


class Progress:
    """One line a step. A terminal's line is redrawn; a log gets a new one now and then."""

    def __init__(
        self, stream: TextIO | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._stream = stream or sys.stderr
        self._clock = clock
        self._redraw = self._stream.isatty()
        self._shown = clock()
        self._first: tuple[float, float] | None = None
        self._at_work: list[str] = []

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self.note(f"==> {title}")
        started = self._clock()
        self._first = None
        with self._heartbeat(title, started):
            yield
        if (elapsed := self._clock() - started) >= 5:
            self.note(f"    done in {duration(elapsed)}")

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        """Name a piece of work, from any thread, for as long as a step may be waiting for it."""
        self._at_work.append(name)
        try:
            yield
        finally:
            self._at_work.remove(name)

    def advance(self, done: int, total: int, unit: str, fraction: float | None = None) -> None:
        """Show a count. `fraction` is the share of the time spent, where units are unequal."""
        now = self._clock()
        if fraction is None:
            fraction = done / total if total else 0
        # The pace is taken from the first count, since a step may begin with other work.
        if self._first is None or fraction < self._first[1]:
            self._first = (now, fraction)
        if now - self._shown < (0.2 if self._redraw else _SECONDS_BETWEEN_LOG_LINES):
            return
        line = f"    {done}/{total} {unit}"
        elapsed, gained = now - self._first[0], fraction - self._first[1]
        if gained >= _ENOUGH_TO_JUDGE and fraction < 1:
            line += f", about {duration(elapsed / gained * (1 - fraction))} left"
        self._write(line, end="\r" if self._redraw else "\n")

    def map(
        self, work: Callable[[_Item], _Result], items: Sequence[_Item], unit: str
    ) -> list[_Result]:
        """Do work that waits for a disk or a server, on several items at once, and count them."""
        results = []
        pool = ThreadPoolExecutor(_ITEMS_AT_ONCE)
        try:
            for result in pool.map(work, items):
                results.append(result)
                self.advance(len(results), len(items), unit)
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def steps_at_once(
        self,
        steps: Mapping[str, Callable[["Progress"], _Result]],
        at_once: int,
        called_off: threading.Event,
    ) -> list[_Result]:
        """Do the steps side by side, and show each under its title as if they took turns.

        A failure or an interruption sets `called_off`, and waits for the running steps to heed it.
        """
        pool, started, results = ThreadPoolExecutor(at_once), {}, []
        try:
            for title, work in steps.items():
                held = _HeldBack()
                started[title] = held, pool.submit(held.watch, work)
            for title, (held, future) in started.items():
                with self.step(title):
                    for line in iter(held.lines.get, None):
                        self.note(line)
                    results.append(future.result())
        finally:
            called_off.set()
            pool.shutdown(cancel_futures=True)
        return results

    def note(self, text: str) -> None:
        self._write(text, end="\n")

    @contextmanager
    def _heartbeat(self, title: str, started: float) -> Iterator[None]:
        """Break each long silence. Some job runners take one for a hang, and so do people."""
        finished = threading.Event()

        def beat() -> None:
            while not finished.wait(_LONGEST_SILENCE / 4):
                if (now := self._clock()) - self._shown >= _LONGEST_SILENCE:
                    work = ", ".join(self._at_work) or title
                    line = f"    still at work after {duration(now - started)}: {work}"
                    self._write(line, end="\r" if self._redraw else "\n")

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _write(self, text: str, end: str) -> None:
        self._shown = self._clock()
        erase = "\x1b[2K" if self._redraw else ""
        print(f"{erase}{text}", end=end, file=self._stream, flush=True)


class _HeldBack(Progress):
    """Keeps its lines for the thread that shows them. None marks their end."""

    def __init__(self) -> None:
        super().__init__(io.StringIO())
        self.lines: SimpleQueue[str | None] = SimpleQueue()

    def watch(self, work: Callable[[Progress], _Result]) -> _Result:
        try:
            return work(self)
        finally:
            self.lines.put(None)

    def note(self, text: str) -> None:
        self.lines.put(text)
