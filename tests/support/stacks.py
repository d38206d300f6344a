"""Stand-ins for installed ROCm stacks, and a short way to ask what the audit found in them."""

import json
import subprocess
import zipfile

from rocforge.catalog.targets import parse_targets
from rocforge.verify.audit import audit
from support.code_objects import code_object


def write(path, content="data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def install(prefix, name="stack", *, files=None, depends=(), channel="local"):
    """Make `prefix` a conda environment in which one package owns `files`, by default all."""
    if files is None:
        files = [str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()]
    record = {"name": name, "channel": channel, "depends": list(depends), "files": files}
    write(prefix / f"conda-meta/{name}-1.0-0.json", json.dumps(record))
    return prefix


def tensile_files(targets):
    """The least that rocBLAS needs for each GPU: an empty index and the helper kernels."""
    files = {f"TensileLibrary_lazy_{target}.dat": b"\x80" for target in targets}
    return files | {f"Kernels.so-000-{target}.hsaco": code_object(target) for target in targets}


def make_tensile(folder, *targets):
    for name, content in tensile_files(targets).items():
        write(folder / name, content)
    return folder


def make_wheel(path, files, requires=(), tag="linux_x86_64"):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "".join(f"Requires-Dist: {r}\n" for r in requires))
        wheel.writestr("a-1.dist-info/WHEEL", f"Tag: cp312-cp312-{tag}\n")
        for name, source in files.items():
            wheel.write(source, name)
    return path


def make_opener(folder):
    """Compile a program that opens a library with the real loader, and exits 1 if that refuses."""
    source = """#include <dlfcn.h>
        #include <unistd.h>
        int main(int count, char **words) { _exit(!dlopen(words[1], RTLD_NOW)); }"""
    command = ["cc", write(folder / "open.c", source), "-ldl", "-o", folder / "open"]
    subprocess.run(command, check=True)
    return folder / "open"


def run_audit(path, arch=None, thorough=False):
    return audit([path], parse_targets(arch) if arch else (), thorough=thorough)


def summary(result):
    return [(finding.severity, finding.check, finding.file) for finding in result.findings]


def targets(result):
    return [str(target) for target in result.targets]
