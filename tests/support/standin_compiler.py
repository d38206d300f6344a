"""A Debian root with a small, real HIP compiler: hipcc 5.2.3, clang 15, HSA and comgr."""

import subprocess
from pathlib import Path, PurePath

from rocforge.progress import Progress
from rocforge.roots.root import RootSpec, ensure_root
from rocforge.roots.sandbox import Bubblewrap, resolve_in

SPEC = RootSpec("debian", "bookworm", ("hipcc", "libamdhip64-dev", "g++"))
LLVM = "/usr/lib/llvm-15"
BUNDLER = f"{LLVM}/bin/clang-offload-bundler"
COMGR = "/usr/lib/x86_64-linux-gnu/libamd_comgr.so.2"


def compiler_root(settings):
    """The `Root`, made on first use."""
    return ensure_root(SPEC, settings, Progress())


def host_path(root, path):
    """Where a path inside `root`, such as `COMGR`, is on this machine."""
    return resolve_in(root.path, PurePath(path))


def run_in(root, argv, folder):
    """Run `argv` inside `root` and return its stdout. `folder` is its writable working folder."""
    command = Bubblewrap(root.path).wrap(
        [str(word) for word in argv],
        env={"PATH": f"/usr/bin:{LLVM}/bin"},
        cwd=Path(folder),
        writable=[Path(folder)],
    )
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
