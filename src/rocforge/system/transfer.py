"""HTTP that is patient with a bad connection and quick to give up on an absent host."""

import re
import time
from http import HTTPStatus
from pathlib import Path

import requests
from urllib3.exceptions import HTTPError

from rocforge.errors import MachineError
from rocforge.progress import Progress
from rocforge.system.process import redact

PAUSES = (0.5, 2.0, 5.0, 15.0)
"""Seconds before each retry. An attempt that gets further than any before it starts them anew."""

_TIMEOUTS = (5, 60)  # to connect, and between bytes
_CHUNK = 1 << 16
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class UnreachableError(MachineError):
    """The host did not answer at all."""


class _TransientError(Exception):
    """A failure that the same request may well get past."""


def exists(url: str) -> bool:
    """Whether the server has `url`. One attempt, so that the answer comes within seconds."""
    try:
        with requests.get(url, stream=True, timeout=_TIMEOUTS[0]) as response:
            if response.status_code == HTTPStatus.NOT_FOUND:
                return False
            if not response.ok:
                raise _refusal(url, response)
            return True
    except OSError as error:
        raise _unreachable(url, error) from None


def transfer(url: str, destination: Path, progress: Progress) -> None:
    """Download `url`, carrying on from whatever `destination` already holds."""
    destination.touch()
    download = _Download(url, destination, progress)
    pauses, furthest = iter(PAUSES), destination.stat().st_size
    while True:
        try:
            return download.attempt()
        except _TransientError as error:
            if (size := destination.stat().st_size) > furthest:
                pauses, furthest = iter(PAUSES), size
            if (pause := next(pauses, None)) is None:
                raise MachineError(
                    f"Could not download {redact(url)}: {error}.", "Run the same command again."
                ) from None
            progress.note(f"    {error}; trying again")
            time.sleep(pause)


class _Download:
    def __init__(self, url: str, destination: Path, progress: Progress) -> None:
        self._url = url
        self._destination = destination
        self._progress = progress
        self._answered = False
        self._validator: str | None = None

    def attempt(self) -> None:
        offset = self._destination.stat().st_size
        headers = {"Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
            if self._validator:  # never join the halves of two different files
                headers["If-Range"] = self._validator
        try:
            response = requests.get(self._url, headers=headers, stream=True, timeout=_TIMEOUTS)
        except OSError as error:
            if self._answered or isinstance(_cause(error), ConnectionResetError):
                raise _TransientError(_reason(error)) from None
            raise _unreachable(self._url, error) from None
        self._answered = True
        with response:
            self._receive(response, self._start_of(response, offset))

    def _start_of(self, response: requests.Response, offset: int) -> int:
        """The position in the file of the response's first byte."""
        status, extent = response.status_code, response.headers.get("Content-Range", "")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRY_LATER:
            raise _TransientError(f"the server answered {status} {response.reason}")
        if status == HTTPStatus.PARTIAL_CONTENT and extent.startswith(f"bytes {offset}-"):
            return offset
        if status in (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            self._destination.write_bytes(b"")
            raise _TransientError("the server could not resume")
        if status != HTTPStatus.OK:
            raise _refusal(self._url, response)
        return 0

    def _receive(self, response: requests.Response, start: int) -> None:
        self._validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdigit() else 0
        with self._destination.open("ab" if start else "wb") as file:
            try:
                # Undecoded, because some servers label a .tar.gz as "Content-Encoding: gzip".
                for chunk in response.raw.stream(_CHUNK, decode_content=False):
                    file.write(chunk)
                    if total:
                        done = file.tell()
                        self._progress.advance(done // 10**6, total // 10**6, "MB", done / total)
            except HTTPError:
                raise _TransientError("the connection dropped") from None
            if file.tell() < total:
                raise _TransientError("the connection dropped")


def _refusal(url: str, response: requests.Response) -> MachineError:
    return MachineError(
        f"{redact(url)} answered {response.status_code} {response.reason}.",
        "Check the address, and your access to it.",
    )


def _unreachable(url: str, error: OSError) -> UnreachableError:
    if isinstance(error, requests.exceptions.SSLError):
        next_step = "If a proxy signs your connections, set REQUESTS_CA_BUNDLE to its certificate."
    else:
        next_step = "Check the address, the network and the proxy settings."
    return UnreachableError(f"Cannot reach {redact(url)}: {_reason(error)}.", next_step)


def _cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return error


def _reason(error: OSError) -> str:
    """The system's few words from under the layers that requests wraps them in."""
    cause = _cause(error)
    return redact(re.sub(r"^\[Errno -?\d+\] ", "", str(cause)).rstrip(".") or type(cause).__name__)
