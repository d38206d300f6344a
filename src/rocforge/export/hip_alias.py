"""The unversioned name of HIP's library, in an archive that can hold no link."""

from pathlib import Path

from rocforge.settings import Settings
from rocforge.system.old_toolchain import OldToolchain
from rocforge.system.process import Log

_ALIAS = "libamdhip64.so"


def add_hip_alias(lib: Path, toolchain: OldToolchain, settings: Settings) -> None:
    """Write a library of that name which holds nothing, and links the real one.

    hiprtc opens the name to ask which GPU to compile for, and dlsym searches what it links.
    A copy would be a second runtime in the process.
    """
    if runtime := next(lib.glob(f"{_ALIAS}.*"), None):
        flags = ["-shared", "-s", "-z", "noexecstack", "--disable-new-dtags", "-rpath", "$ORIGIN"]
        Log.start("export-hip-alias", settings).run(
            [toolchain.ld, *flags, "--no-as-needed", runtime, "-o", lib / _ALIAS],
            failure=f"Linking {_ALIAS} failed",
        )
