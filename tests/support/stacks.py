"""Stand-ins for installed ROCm stacks, and a short way to ask what the audit found in them."""

import json

from rocforge.catalog.targets import parse_targets
from rocforge.verify.audit import audit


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


def make_tensile(folder, *targets):
    for target in targets:
        write(folder / f"TensileLibrary_lazy_{target}.dat")
        write(folder / f"Kernels.so-000-{target}.hsaco")
    return folder


def run_audit(path, arch=None):
    return audit([path], parse_targets(arch) if arch else ())


def summary(result):
    return [(finding.severity, finding.check, finding.file) for finding in result.findings]


def targets(result):
    return [str(target) for target in result.targets]
