"""Running real builds against the stand-in ROCm, as a user would."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

# An image with no `python`, on which nothing but ROCM_PATH leads to a ROCm.
BARE = {"PATH": "/usr/bin:/bin", "ROCM_HOME": "", "PYTORCH_ROCM_ARCH": "gfx90a"}


@dataclass(frozen=True)
class User:
    """Someone who runs rocforge in `folder`, so that packages land in its output/."""

    folder: Path
    variables: dict = field(default_factory=dict)
    program: tuple = (sys.executable, "-m", "rocforge")

    @property
    def output(self):
        return self.folder / "output"

    def start(self, *arguments):
        self.folder.mkdir(exist_ok=True)
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | BARE | {name: str(value) for name, value in self.variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, expect=0):
        process = self.start(*arguments)
        stdout, stderr = process.communicate()
        assert process.returncode == expect, stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def build(self, rocm, source, *options, expect=0):
        return self.run(
            "build", "magma", "--rocm", rocm, "--source", source, *options, expect=expect
        )

    def package(self, pattern):
        (found,) = self.output.glob(f"linux-64/{pattern}*.conda")
        return found

    def packages(self):
        return sorted(self.output.glob("*/*.conda"))

    def without_rule(self, name):
        self.folder.mkdir(exist_ok=True)
        rules = self.folder / "rules.toml"
        rules.write_text(f'[[rule]]\nname = "{name}"\nreason = "Off."\n')
        return User(self.folder, self.variables | {"ROCFORGE_RULES": rules})


def contents(package):
    """Every regular file's bytes, by name."""
    files = {}
    with zipfile.ZipFile(package) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".zst")):
            with (
                zstandard.ZstdDecompressor().stream_reader(archive.open(name)) as stream,
                tarfile.open(fileobj=stream, mode="r|") as tar,
            ):
                files |= {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
    return files


def index_of(package):
    return json.loads(contents(package)["info/index.json"])


def provenance_of(package):
    return json.loads(contents(package)["info/about.json"])["extra"]["rocforge"]
