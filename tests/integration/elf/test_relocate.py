import shlex
import struct
import sys
from pathlib import Path

import pytest

from rocforge.catalog.targets import parse_targets
from rocforge.elf.linkage import read_elf
from rocforge.elf.prune import prune_library
from rocforge.elf.relocate import relocate
from rocforge.errors import BuildError, CheckFailedError, InputError, MachineError
from support.elf import make_library, overwrite, remove_segments, section_header, segment_headers
from support.elf_loading import loaded_bundles

NO_PATCHELF = Path("/nonexistent/patchelf")


@pytest.mark.real
@pytest.mark.parametrize("old", [{}, {"rpath": "/opt/rocm/lib"}, {"runpath": "/a/long/path" * 9}])
def test_the_library_finds_its_neighbour_from_any_prefix(tmp_path, patchelf, old):
    base = make_library(tmp_path / "a/private/libbase.so", source="int base(void) { return 41; }")
    source = "int base(void); int answer(void) { return base() + 1; }"
    path = make_library(
        tmp_path / "a/lib.so", source=source, targets=["gfx90a"], needs=[base], **old
    )
    path.chmod(0o555)
    relocate(path, ["$ORIGIN", "$ORIGIN/private"], patchelf)
    path = path.parent.rename(tmp_path / "moved") / path.name
    assert (read_elf(path).rpath, read_elf(path).runpath) == (("$ORIGIN", "$ORIGIN/private"), ())
    assert path.stat().st_mode & 0o777 == 0o555
    assert len(loaded_bundles(path, 1)) == 1


@pytest.mark.real
@pytest.mark.parametrize("wanted", [(), ("$ORIGIN",)])
def test_a_library_with_both_kinds_of_run_path(tmp_path, patchelf, wanted):
    path = make_library(tmp_path / "lib.so", runpath="/opt/rocm/lib")
    # The first entry is the soname, which serves as a second run path.
    overwrite(path, section_header(path, ".dynamic")["sh_offset"], struct.pack("<Q", 15))
    assert read_elf(path).rpath
    relocate(path, wanted, patchelf)
    assert (read_elf(path).rpath, read_elf(path).runpath) == (wanted, ())


def test_a_library_that_is_already_right_is_left_alone(tmp_path):
    path = make_library(tmp_path / "lib.so", rpath="$ORIGIN")
    before = path.stat().st_ino
    relocate(path, ["$ORIGIN"], NO_PATCHELF)
    assert path.stat().st_ino == before


@pytest.mark.parametrize("fault", ["execstack", "no header", "no header and no spare"])
def test_an_executable_stack_is_cleared(tmp_path, fault):
    path = make_library(
        tmp_path / "lib.so", targets=["gfx900", "gfx90a"], flags=["-Wl,-z,execstack"]
    )
    if fault != "execstack":
        remove_segments(path, "PT_GNU_STACK")
    if fault == "no header and no spare":
        prune_library(path, path, parse_targets("gfx90a"))
    relocate(path, [], NO_PATCHELF)
    assert [header["p_flags"] for _, header in segment_headers(path, "PT_GNU_STACK")] == [6]
    assert len(loaded_bundles(path, 1)) == 1


@pytest.mark.real
def test_a_run_path_and_a_missing_stack_header_together(library, patchelf):
    remove_segments(library, "PT_GNU_STACK")
    relocate(library, ["$ORIGIN"], patchelf)
    assert not read_elf(library).executable_stack
    assert len(loaded_bundles(library, 3)) == 3


@pytest.mark.parametrize("run_path", ["/opt/rocm/lib", "lib", "", "$ORIGIN:/usr/lib", "$ORIGINAL"])
def test_only_relative_run_paths_are_written(tmp_path, run_path):
    with pytest.raises(InputError, match="not relative"):
        relocate(tmp_path / "lib.so", [run_path], NO_PATCHELF)


def wrapped(folder, patchelf, harm):
    """A patchelf that does its job, then runs Python on the file's bytes, and exits 0."""
    code = f"import sys; data = bytearray(open(sys.argv[1], 'rb').read()); {harm}; "
    code += "open(sys.argv[1], 'wb').write(data)"
    script = folder / "patchelf"
    script.write_text(
        f'#!/bin/sh\n{shlex.quote(str(patchelf))} "$@"\n'
        f'{shlex.join([sys.executable, "-IS", "-c", code])} "$4"\n'
    )
    script.chmod(0o755)
    return script


@pytest.mark.real
@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ("del data[len(data) // 2 :]", "past the end"),
        ("data.clear()", "not an ELF file"),
        ("data[data.index(bytes([1, 0, 0, 0, 5, 0, 0, 0])) + 8] += 8", "misaligned"),
        ("data[data.index(b'__CLANG') + 5000] ^= 1", "section .hip_fatbin changed"),
        ("data = data.replace(b'answer', b'ansXXX')", "symbols changed"),
        ("data = data.replace(b'$ORIGIN', b'/opt/ab')", "not what was asked for"),
    ],
)
def test_a_patchelf_that_does_harm_is_caught(tmp_path, library, patchelf, harm, said):
    original = library.read_bytes()
    with pytest.raises(CheckFailedError, match=said):
        relocate(library, ["$ORIGIN"], wrapped(tmp_path, patchelf, harm))
    assert library.read_bytes() == original
    assert list(library.parent.iterdir()) == [library]


@pytest.mark.parametrize(
    ("tool", "error"),
    [(NO_PATCHELF, MachineError), ("false", BuildError), ("true", CheckFailedError)],
)
def test_a_patchelf_that_is_missing_fails_or_does_nothing(library, tool, error):
    with pytest.raises(error):
        relocate(library, ["$ORIGIN"], Path(tool))
    assert list(library.parent.iterdir()) == [library]
