"""Our end of the bridge to anaconda-client, which lives in a tool environment."""

import json
import subprocess
import weakref
from pathlib import Path
from typing import Any

from rocforge.errors import MachineError, PublishError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.conda import tool_environment
from rocforge.system.retries import TransientError, is_transient

TOOLS = ("python=3.11", "anaconda-client>=1.13,<2")

_MUST_FIND = ("add_channel", "download_file", "upload_file")
_CHECK_TOKEN = "Check that ANACONDA_API_TOKEN holds a token that may write there."
_STORAGE_FULL = (
    "The account's storage is full. Free some with `rocforge expire`, or ask Anaconda for more."
)
_BRIDGE = Path(__file__).with_name("anaconda_bridge.py")


class AnacondaClient:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._python = tool_environment(TOOLS, settings, progress) / "bin/python"
        self._process = subprocess.Popen(
            [self._python, "-I", _BRIDGE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        weakref.finalize(self, _stop, self._process)

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a method of its API once. Looking for, or removing, what is absent gives None."""
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise MachineError(
                "anaconda-client stopped unexpectedly.",
                f"`{self._python.with_name('anaconda')} whoami` should show why.",
            )
        reply = json.loads(line)
        if "result" in reply:
            return reply["result"]
        if (status := reply["status"]) == 404 and name not in _MUST_FIND:
            return None
        cause = f"Anaconda's {name} failed with {status or reply['error']}"
        # 409: another publisher made the same thing first, which the next attempt will find.
        if (status == 409 or is_transient(status)) if status else reply["dropped"]:
            raise TransientError(cause)
        raise PublishError(f"{cause}.", _STORAGE_FULL if status == 402 else _CHECK_TOKEN)


def _stop(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.communicate()
