"""How downloads and stores retry: server errors and dropped connections get more tries."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from rocforge.errors import RocforgeError
from rocforge.progress import Progress, duration

ATTEMPTS = 7
FIRST_PAUSE = 0.5
LONGEST_WAIT = 600
"""The most seconds that a server may ask for with Retry-After."""

_T = TypeVar("_T")


class TransientError(Exception):
    """A failure that may not happen again. Its text is shown, so it holds no credentials.

    `retry_after` is the reply's Retry-After header. `advanced` says that this attempt got further
    than any before it, which starts the count of attempts anew.
    """

    def __init__(self, cause: str, retry_after: str | None = None, advanced: bool = False) -> None:
        super().__init__(cause)
        self.advanced = advanced
        try:
            self.wait = Retry().parse_retry_after(retry_after) if retry_after else 0
        except (InvalidHeader, ValueError, OverflowError):
            self.wait = 0


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def retrying(action: Callable[[], _T], progress: Progress, failure: type[RocforgeError]) -> _T:
    """Return the result of `action`, or raise `failure` once it has failed too often."""
    attempt = 0
    while True:
        try:
            return action()
        except TransientError as error:
            attempt = 1 if error.advanced else attempt + 1
            if attempt == ATTEMPTS:
                raise failure(
                    f"{error}, {ATTEMPTS} times running.",
                    "Check the address and the network, then run the same command again.",
                ) from None
            if error.wait > LONGEST_WAIT:
                raise failure(
                    f"{error}, and asks for a wait of {duration(error.wait)}.",
                    "Run the same command again after that.",
                ) from None
            when = f" in {duration(error.wait)}" if error.wait else ""
            progress.note(f"    {error}; trying again{when}")
            # Jitter keeps jobs that failed together from coming back together.
            time.sleep(max(error.wait, FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1)))
