"""Run paths must mean the same on every machine."""

import re
from collections.abc import Iterator

from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.evidence import RUNTIMES, Evidence, Fault, error, warning
from rocforge.verify.audit.loader import ORIGIN, run_paths

_SYSTEM_ROCM = re.compile(r"/opt/rocm[^/]*(?:/|$)")


def check(evidence: Evidence) -> Iterator[Fault]:
    for binary in evidence.contents.binaries:
        for entry in dict.fromkeys(run_paths(binary)):
            if evidence.expects_system_rocm and _SYSTEM_ROCM.match(entry):
                continue  # That is how it finds the machine's ROCm, which has its own warning.
            if entry.startswith("/") and not evidence.audited.place(entry):
                # Some of conda-forge's binaries still name the folder that they were built in.
                yield (warning if evidence.is_stock(binary) else error)(
                    binary.path,
                    f"The run path {entry} is absolute. On a machine that has that folder, its "
                    "libraries are mixed with these and the program crashes or lacks symbols. "
                    "Replace it with a path from $ORIGIN.",
                    "absolute",
                    entry,
                )
            elif not entry.startswith("/") and not ORIGIN.match(entry):
                yield warning(
                    binary.path,
                    f"The run path {entry!r} is relative to the working directory, so what gets "
                    "loaded depends on where the program is started. Remove it, or begin it "
                    "with $ORIGIN.",
                    "relative",
                    repr(entry),
                )
    is_installable = evidence.audited.is_conda or evidence.audited.kind is Kind.WHEEL
    for link in evidence.links:
        is_runtime = link.provider and link.provider.family in RUNTIMES
        if is_runtime and link.user.elf.runpath and is_installable:
            yield warning(
                link.user.path,
                f"Finds {link.name} through DT_RUNPATH, which LD_LIBRARY_PATH overrides. A user "
                "with another ROCm on that path gets a mixture of the two. "
                "Use DT_RPATH (patchelf --force-rpath).",
                "runpath",
                link.name,
            )
