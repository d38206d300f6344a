"""MIOpen's checks: its answers that need no GPU, and the compiling that it does at run time."""

import re
from collections.abc import Iterator
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.elf.linkage import is_elf
from rocforge.resources import DATA
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import TestedProduct
from rocforge.verify.smoke.environment import TestEnvironment

_FOLDER = DATA / "recipes/miopen"
# The program has 2 images of 3 x 32 x 24 floats, and 8 filters of 5 x 5: padding 1, stride 2.
_STRIDES_AND_BYTES = (3 * 32 * 24, 32 * 24, 24, 1, 2 * 3 * 32 * 24 * 4)
_OUTPUT_SHAPE = (2, 8, *((side + 2 * 1 - 5) // 2 + 1 for side in (32, 24)))


def checks(room: TestEnvironment, subject: TestedProduct) -> Iterator[Outcome]:
    program = room.compile(_FOLDER / "descriptors.cpp", *room.flags_for("MIOpen"), compiler="g++")
    answers = dict(line.partition(" ")[::2] for line in room.run(program).splitlines())
    for check, answer, expected in (
        ("MIOpen's version", "version", subject.version),
        ("tensor descriptor", "tensor", " ".join(map(str, _STRIDES_AND_BYTES))),
        ("convolution shape", "convolution", " ".join(map(str, _OUTPUT_SHAPE))),
    ):
        if (given := answers.get(answer, "nothing")) == expected:
            yield Outcome(check, "passed", given)
        else:
            yield Outcome(check, "failed", f"MIOpen says {given}, not {expected}")
    yield from _run_time_compiles(room, subject)
    yield from _outside_compilers(room.prefix / "include/miopen/config.h")


def _run_time_compiles(room: TestEnvironment, subject: TestedProduct) -> Iterator[Outcome]:
    # Older releases have hiprtc inside HIP's library.
    hiprtc = "hiprtc" if (room.prefix / "lib/libhiprtc.so").exists() else "amdhip64"
    compiler = room.compile(_FOLDER / "compile.cpp", *room.flags_for(hiprtc), compiler="g++")
    kernel = room.folder / "kernel.hip"
    kernel.write_bytes((_FOLDER / kernel.name).read_bytes())
    # Asked of the library, so that a header that is missing fails instead of being passed over.
    uses_rocrand = b"rocrand_xorwow.h" in (room.prefix / "lib/libMIOpen.so").read_bytes()
    options = [f"-I{room.prefix}/include", *(["-DUSES_ROCRAND"] if uses_rocrand else [])]
    # A MIOpen without databases belongs to no target, and compiles for any.
    for target in subject.targets or [GpuTarget("gfx90a")]:
        code = room.folder / f"kernel-{target.label}.co"
        room.run(compiler, kernel, code, f"--gpu-architecture={target}", *options)
        check = f"hiprtc for {target}"
        if is_elf(code) and f"amdhsa--{target.processor}".encode() in code.read_bytes():
            headers = "rocRAND's" if uses_rocrand else "no other"
            yield Outcome(check, "passed", f"compiled a kernel that includes {headers} headers")
        else:
            yield Outcome(check, "failed", "what it made is not code for that GPU")


def _outside_compilers(config: Path) -> Iterator[Outcome]:
    text = config.read_text(errors="replace") if config.is_file() else ""
    if re.search(r"^#define MIOPEN_USE_COMGR 0", text, re.MULTILINE):
        programs = re.findall(r'^#define (?:MIOPEN_HIP|HIP_OC)_COMPILER "(.+)"', text, re.MULTILINE)
        yield Outcome(
            "MIOpen's own kernels",
            "skipped",
            f"it was built without comgr, and runs {' and '.join(programs) or 'a compiler'}, "
            "which the packages do not hold",
        )
