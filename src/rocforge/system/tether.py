"""Runs a command so that neither it nor anything it starts outlives the caller.

A script, started by `process.tethered`, that uses the standard library alone. The kernel can
signal a process when its parent dies, but not a whole tree. So the process that the caller sees
only waits, and may be killed in any way; its child, the keeper, notices and ends the tree.
"""

import ctypes
import json
import os
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _children() -> list[int]:
    found = []
    for entry in os.scandir("/proc"):
        if entry.name.isdigit():
            with suppress(OSError, IndexError), open(f"{entry.path}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(entry.name))
    return found


def _end_descendants() -> None:
    """Each death hands its orphans to the keeper, so repeat until there is no child left."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for child in _children():
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _become(argv: list[str], environment: dict[str, str], cwd: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    subject = cwd
    try:
        os.chdir(cwd)
        subject = argv[0]
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        print(f"error: {subject}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(_CANNOT_RUN)


def _keep(parent: int, argv: list[str], environment: dict[str, str], cwd: str) -> int:
    awaited = (signal.SIGTERM, signal.SIGCHLD)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    os.setsid()  # a signal to the caller's process group must not take the keeper first
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        return 128 + signal.SIGTERM
    if (command := os.fork()) == 0:
        _become(argv, environment, cwd)
    try:
        while signal.sigwait(awaited) == signal.SIGCHLD:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command:
                    return _exit_code(ended[1])
        return 128 + signal.SIGTERM
    finally:
        _end_descendants()


def main() -> int:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    request, argv = json.loads(sys.argv[1]), sys.argv[2:]
    names = os.environ if request["inherit"] is None else request["inherit"]
    environment = {name: os.environ[name] for name in names if name in os.environ} | request["env"]
    parent = os.getpid()
    if (keeper := os.fork()) == 0:
        os._exit(_keep(parent, argv, environment, request["cwd"]))
    return _exit_code(os.waitpid(keeper, 0)[1])


if __name__ == "__main__":
    sys.exit(main())
