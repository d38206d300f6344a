"""One retry policy for every store: server errors and dropped connections get more tries."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from rocforge.errors import PublishError
from rocforge.progress import Progress

ATTEMPTS = 7
FIRST_PAUSE = 0.5

_T = TypeVar("_T")


class TransientError(Exception):
    """A failure that may not happen again. Its text is shown, so it holds no credentials."""


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def retrying(action: Callable[[], _T], progress: Progress) -> _T:
    attempt = 1
    while True:
        try:
            return action()
        except TransientError as error:
            if attempt == ATTEMPTS:
                raise PublishError(
                    f"{error}, {ATTEMPTS} times running.",
                    "Check the address and the network, then run the same command again.",
                ) from None
            progress.note(f"    {error}; trying again")
        # Jitter keeps jobs that failed together from coming back together.
        time.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1))
        attempt += 1
