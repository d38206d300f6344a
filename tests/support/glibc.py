"""Libraries that need any version of glibc, whatever the host has."""

import tempfile
from pathlib import Path

from support.elf import make_library


def library_that_imports(path, symbols, **options):
    """Link against a stand-in libc.so.6 that has `symbols`, a list of names by glibc release."""
    names = [name for names in symbols.values() for name in names]
    script = "".join(f"GLIBC_{v} {{ {'; '.join(names)}; }};" for v, names in symbols.items())
    flags = ["-nostdlib", "-fno-builtin"]
    with tempfile.TemporaryDirectory() as folder:
        definitions = "".join(f"void {name}(void) {{}}" for name in names)
        libc = make_library(
            Path(folder, "libc.so.6"), source=definitions, version_script=script, flags=flags
        )
        declarations = "".join(f"void {name}(void);" for name in names)
        source = f"{declarations} void use(void) {{ {''.join(f'{name}();' for name in names)} }}"
        return make_library(path, source=source, needs=[libc], flags=flags, **options)
