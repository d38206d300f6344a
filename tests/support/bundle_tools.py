"""What ROCm's and LLVM's own code finds in a library, asked inside a Debian root with hipcc."""

import hashlib
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rocforge.roots.sandbox import Bubblewrap

_KERNEL = """
#include <hip/hip_runtime_api.h>
__attribute__((global)) void scale_NUMBER(float *x) { *x *= NUMBER + 2; }
"""


@dataclass(frozen=True)
class Finding:
    """Of one bundle, as the loaded library handed it to HIP. Code is given by its hash."""

    by_bundler: dict[str, str]
    """By the id of each device entry."""
    by_comgr: dict[str, str]
    """By the target asked for."""


class RocmTools:
    def __init__(self, root, folder):
        self.root, self.folder = Path(root), Path(folder)
        self.bundler = max(self.root.glob("usr/bin/clang-offload-bundler-*")).name
        self.llvm = "/usr/lib/llvm-" + self.bundler.rpartition("-")[2]
        shutil.copy(Path(__file__).with_name("bundle_probe.cpp"), self.folder)
        self.run(
            *("clang++", "bundle_probe.cpp", "-o", "bundle_probe", "-rdynamic"),
            *("-lamd_comgr", "-Wl,--no-as-needed", "-lamdhip64"),
        )

    def run(self, *argv, cwd=None):
        libraries = "/usr/lib/x86_64-linux-gnu"
        command = Bubblewrap(self.root).wrap(
            list(map(str, argv)),
            # A root whose install scripts never ran has no alternatives for BLAS.
            env={
                "PATH": f"/usr/bin:{self.llvm}/bin",
                "LD_LIBRARY_PATH": f"{libraries}/openblas-pthread",
            },
            cwd=cwd or self.folder,
            writable=[self.folder],
        )
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def compile(self, name, targets, flags=(), variables=()):
        """Two objects with a kernel each."""
        objects = []
        for number in range(2):
            source = self.folder / f"{name}{number}.hip"
            source.write_text(_KERNEL.replace("NUMBER", str(number)))
            objects.append(source.with_suffix(".o"))
            architectures = [f"--offload-arch={target}" for target in targets]
            hipcc = ("env", *variables, "hipcc", "-c", "-fPIC", *architectures, *flags)
            self.run(*hipcc, source, "-o", objects[-1])
        return objects

    def link(self, name, objects, flags=()):
        self.run("clang++", "-shared", *objects, *flags, "-lamdhip64", "-o", name)
        return self.folder / name

    def inspect(self, library, targets=(), every=1):
        """Load `library` (a path as seen inside): its number of bundles, and some Findings."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            out = Path(name)
            count = int(self.run(self.folder / "bundle_probe", library, every, *targets, cwd=out))
            return count, [self._finding(out, n, targets) for n in range(0, count, every)]

    def _finding(self, out, number, targets):
        bundler = (self.bundler, "--type=o", f"--input={number}.bundle")
        # The host's entry is empty, and LLVM 17 cannot find it by the id that it lists.
        ids = [name for name in self.run(*bundler, "--list", cwd=out).split() if "amdgcn" in name]
        outputs = [f"--output={index}.object" for index in range(len(ids))]
        self.run(*bundler, "--unbundle", "--targets=" + ",".join(ids), *outputs, cwd=out)
        found = {target: out / f"{number}.{target}" for target in targets}
        return Finding(
            {name: _hash(out / f"{index}.object") for index, name in enumerate(ids)},
            {target: _hash(path) for target, path in found.items() if path.exists()},
        )


def _hash(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
