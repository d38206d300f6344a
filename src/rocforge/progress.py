"""What long work shows while it runs. It goes to stderr; stdout is for results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

_SECONDS_BETWEEN_LOG_LINES = 30.0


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
        self._started = self._shown = clock()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self.note(f"==> {title}")
        started = self._started = self._shown = self._clock()
        yield
        if (elapsed := self._clock() - started) >= 5:
            self.note(f"    done in {duration(elapsed)}")

    def advance(self, done: int, total: int, unit: str, fraction: float | None = None) -> None:
        """Show a count. `fraction` is the share of the time spent, where units are unequal."""
        now = self._clock()
        if now - self._shown < (0.2 if self._redraw else _SECONDS_BETWEEN_LOG_LINES):
            return
        self._shown = now
        if fraction is None:
            fraction = done / total if total else 0
        line = f"    {done}/{total} {unit}"
        if 0 < fraction < 1:
            line += f", about {duration((now - self._started) * (1 / fraction - 1))} left"
        self._write(line, end="\r" if self._redraw else "\n")

    def note(self, text: str) -> None:
        self._write(text, end="\n")

    def _write(self, text: str, end: str) -> None:
        erase = "\x1b[2K" if self._redraw else ""
        print(f"{erase}{text}", end=end, file=self._stream, flush=True)
