"""Gets past what a cluster's jobs and modules leave in the environment, where ROCm would crash.

package.py adds this to torch.cuda. It runs in the user's Python, which may be 3.7.
"""

import os
import stat
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import torch

# comgr takes the first of these that is set, and has no second choice if that one is no use.
_TEMPORARY = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")


def install() -> None:
    # Triton writes to its cache as soon as an autotuned kernel is defined, before any GPU starts.
    with suppress(OSError):
        _give_triton_a_home()
    if not hasattr(torch._C, "_cuda_init"):
        return
    start = torch._C._cuda_init

    def prepare_and_start() -> None:
        _prepare_for_comgr()
        start()

    torch._C._cuda_init = prepare_and_start


def _prepare_for_comgr() -> None:
    """HIP compiles kernels of its own for the first stream, and segfaults if comgr fails."""
    folder = next((os.environ[name] for name in _TEMPORARY if name in os.environ), "/tmp")
    if not os.access(Path(folder), os.W_OK | os.X_OK):
        os.environ["TMPDIR"] = usable = tempfile.gettempdir()
        message = f"ROCm cannot write temporary files in {folder}, so TMPDIR is now {usable}."
        warnings.warn(message, stacklevel=1)
    if os.environ.pop("HIP_DEVICE_LIB_PATH", None):
        message = "HIP_DEVICE_LIB_PATH has been unset, since this PyTorch brings its own ROCm."
        warnings.warn(message, stacklevel=1)


def _give_triton_a_home() -> None:
    if {"TRITON_HOME", "TRITON_CACHE_DIR"} & set(os.environ):
        return
    cache = Path(os.path.expanduser("~/.triton/cache"))  # noqa: PTH111 (it never raises)
    if os.access(next(filter(os.path.exists, (cache, *cache.parents))), os.W_OK | os.X_OK):
        return
    home = Path(tempfile.gettempdir(), f"triton-{os.geteuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    # Triton runs the code that it finds there, so nobody else may be able to write to it.
    status = home.lstat()
    is_private = status.st_uid == os.geteuid() and status.st_mode & ~0o2700 == stat.S_IFDIR
    os.environ["TRITON_HOME"] = str(home) if is_private else tempfile.mkdtemp(prefix="triton-")
