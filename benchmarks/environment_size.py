"""The installed size of an environment, by package.

    python benchmarks/environment_size.py output pytorch-rocm torchvision torchaudio triton

The C compiler that Triton brings, with its binutils and sysroot, is counted apart.
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

from rocforge.output import print_table
from rocforge.settings import Settings
from rocforge.system.conda import create_environment

_COMPILER = re.compile(
    r"(gcc|gxx|binutils|sysroot|kernel-headers|libsanitizer).*|.*-devel_linux-64"
)
_SMALLEST_SHOWN = 20e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("channel", type=Path)
    parser.add_argument("specs", nargs="+")
    options = parser.parse_args()

    settings, sizes, compiler = Settings.from_environment(), Counter(), 0
    settings.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        prefix, channels = Path(temporary), [options.channel, "conda-forge"]
        for record in create_environment(prefix, options.specs, channels, settings):
            name = record.name.normalized
            size = sum((prefix / file).lstat().st_size for file in record.files)
            if _COMPILER.fullmatch(name):
                compiler += size
            else:
                sizes[name if size >= _SMALLEST_SHOWN else "the smaller ones"] += size
    rows = [*sizes.most_common(), ("all", sizes.total()), ("the C compiler besides", compiler)]
    print_table(("package", "MB"), [(name, f"{size / 1e6:.0f}") for name, size in rows])


if __name__ == "__main__":
    main()
