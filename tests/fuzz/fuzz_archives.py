"""Coverage-guided fuzzing of unpacking, and of the audit after it. Needs `pip install atheris`.

PYTHONPATH=tests python tests/fuzz/fuzz_archives.py -max_total_time=600 -timeout=5
"""

import contextlib
import io
import json
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import zstandard


def write_archive(data, folder):
    """A zip file is taken as a wheel. Anything else is the tar inside a conda package."""
    if data.startswith(b"PK"):
        (folder / "a.whl").write_bytes(data)
        return folder / "a.whl"
    with zipfile.ZipFile(folder / "a.conda", "w") as package:
        package.writestr("info-a.tar.zst", zstandard.compress(bytes(1024)))
        package.writestr("pkg-a.tar.zst", zstandard.compress(data))
    return folder / "a.conda"


def make_seeds(corpus):
    corpus.mkdir()
    files = {
        "info/index.json": json.dumps({"depends": ["__glibc >=2.28,<3", "hip"]}),
        "info/paths.json": json.dumps({"paths": [{"prefix_placeholder": "/build"}]}),
        "a.dist-info/WHEEL": "Tag: py3-none-manylinux_2_28_x86_64\n",
        "a.dist-info/METADATA": "Requires-Dist: rocm\n",
        "lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat": "index",
        "lib/é/gfx90a68.db": "database",
    }
    with tarfile.open(corpus / "tar", "w") as tar, zipfile.ZipFile(corpus / "zip", "w") as wheel:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
            wheel.writestr(name, text)
        link = tarfile.TarInfo("lib/liba.so")
        link.type, link.linkname = tarfile.SYMTYPE, "../info"
        tar.addfile(link)


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["rocforge.verify"]):
        from rocforge.errors import InputError
        from rocforge.verify.audit import audit

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        make_seeds(scratch / "corpus")

        def one_input(data):
            with contextlib.suppress(InputError):
                audit([write_archive(data, scratch)], scratch=scratch)

        atheris.Setup([*sys.argv, str(scratch / "corpus")], one_input)
        atheris.Fuzz()
