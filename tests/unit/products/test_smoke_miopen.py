"""How MIOpen's smoke test judges answers. The room is a stand-in that runs no program."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from rocforge.catalog.targets import parse_targets
from rocforge.catalog.version import RocmVersion
from rocforge.products.miopen import checks as miopen
from rocforge.verify.smoke import TestedProduct
from support.stacks import write

# What Debian's MIOpen 6.4 prints.
ANSWERS = "version 3.4.0\ntensor 2304 768 24 1 18432\nconvolution 2 8 15 11\n"


@dataclass
class Room:
    prefix: Path
    folder: Path
    answers: str = ANSWERS
    compiles: list = field(default_factory=list)

    def flags_for(self, *libraries):
        return []

    def compile(self, source, *flags, compiler):
        return source.stem

    def run(self, program, *arguments):
        if program == "compile":
            self.compiles.append(arguments[2:])
            arguments[1].write_bytes(b"\x7fELF" + bytes(60) + b"amdgcn-amd-amdhsa--gfx90a")
        return self.answers


@pytest.fixture
def room(tmp_path):
    write(tmp_path / "lib/libMIOpen.so", "#include <rocrand/rocrand_xorwow.h>")
    return Room(tmp_path, tmp_path)


def not_passed(room, arch="gfx90a"):
    subject = TestedProduct("miopen", "3.4.0", RocmVersion.parse("6.4"), parse_targets(arch))
    return {
        o.check: (o.status, o.detail) for o in miopen.checks(room, subject) if o.status != "passed"
    }


@pytest.mark.parametrize(
    ("right", "wrong", "check"),
    [
        ("3.4.0", "3.3.0", "MIOpen's version"),
        ("18432", "0", "tensor descriptor"),
        ("convolution 2 8 15 11\n", "", "convolution shape"),
    ],
)
def test_a_wrong_or_missing_answer_fails(room, right, wrong, check):
    assert not_passed(room) == {}
    room.answers = ANSWERS.replace(right, wrong)
    assert {name: status for name, (status, _) in not_passed(room).items()} == {check: "failed"}


def test_each_target_is_compiled_for_with_the_headers_that_the_library_names(room):
    assert list(not_passed(room, "gfx90a gfx1100")) == ["hiprtc for gfx1100"]
    assert room.compiles[1] == (
        "--gpu-architecture=gfx1100",
        f"-I{room.prefix}/include",
        "-DUSES_ROCRAND",
    )


def test_a_build_without_comgr_has_its_compilers_named(room):
    config = '#define MIOPEN_USE_COMGR 0\n#define MIOPEN_HIP_COMPILER "/usr/bin/clang++-21"\n'
    write(room.prefix / "include/miopen/config.h", config)
    status, detail = not_passed(room)["MIOpen's own kernels"]
    assert (status, "/usr/bin/clang++-21" in detail) == ("skipped", True)
