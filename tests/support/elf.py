"""Small real shared libraries, made with the host's C compiler."""

import struct
import subprocess
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from support.bundles import plain_bundle

HIP_WITHOUT_A_GPU = """
int hipGetDeviceCount(int *count) { return 100; }
const char *hipGetErrorName(int status) { return "hipErrorNoDevice"; }
"""


def make_library(
    path,
    *,
    bundles=(),
    targets=(),
    source="int answer(void) { return 42; }",
    soname=None,
    needs=(),
    rpath=None,
    runpath=None,
    version_script=None,
    flags=(),
):
    """Link a library at `path`, and return the path.

    `bundles` (see support.bundles) go into .hip_fatbin with a record each, as hipcc would put
    them; `targets` is short for one plain bundle. `needs` are paths of libraries to link against.
    The soname is the file's name unless given. `flags` go to cc as they are.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    bundles = [*bundles, *([plain_bundle(targets)] if targets else [])]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "host.c").write_text(source + "\n")
        command = ["cc", "-shared", "-fPIC", "-o", path.absolute(), "host.c"]
        command += ["-Xlinker", f"-soname={soname or path.name}"]
        if bundles:
            command.append(_write_device_code(folder, bundles))
        if version_script:
            (folder / "versions.map").write_text(version_script)
            command.append("-Wl,--version-script=versions.map")
        for value, tags in ((rpath, "--disable-new-dtags"), (runpath, "--enable-new-dtags")):
            if value is not None:
                command += ["-Xlinker", tags, "-Xlinker", "-rpath", "-Xlinker", value]
        if needs:
            command += ["-Wl,--no-as-needed", *(Path(need).absolute() for need in needs)]
        subprocess.run([*command, *flags], cwd=folder, check=True)
    return path


def _write_device_code(folder, bundles):
    """Also defines bundle_address(i), which reads record i as the HIP runtime would."""
    lines = ['.section .note.GNU-stack,"",@progbits']
    for index, bundle in enumerate(bundles):
        (folder / f"{index}.bundle").write_bytes(bundle)
        lines += ['.section .hip_fatbin,"a",@progbits', ".p2align 12"]
        lines += [f'bundle{index}: .incbin "{index}.bundle"', f".size bundle{index}, {len(bundle)}"]
        lines += [".ifdef EXPORT_BUNDLES", f".globl bundle{index}", ".endif"]
    lines += ['.section .hipFatBinSegment,"aw",@progbits', ".p2align 3", "records:"]
    for index in range(len(bundles)):
        lines += [".long 0x48495046, 1", f".quad bundle{index}, 0"]
    lines += [".text", ".globl bundle_address", ".type bundle_address, @function"]
    lines += ["bundle_address: imul $24, %edi, %edi", "lea records(%rip), %rax"]
    lines += ["mov 8(%rax,%rdi), %rax", "ret"]
    # Defined here so that the library loads with no HIP runtime.
    lines += [".weak __hipRegisterFatBinary", "__hipRegisterFatBinary: ret"]
    (folder / "device.s").write_text("\n".join(lines) + "\n")
    return "device.s"


def overwrite(path, offset, data):
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def section_header(path, name):
    with path.open("rb") as stream:
        return ELFFile(stream).get_section_by_name(name).header


def segment_headers(path, kind):
    """(where the header is in the file, the header) for each segment of a type like "PT_LOAD"."""
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        return [
            (elf["e_phoff"] + index * elf["e_phentsize"], segment.header)
            for index, segment in enumerate(elf.iter_segments())
            if segment["p_type"] == kind
        ]


def remove_segments(path, kind):
    """Take every header of a type like "PT_GNU_STACK" out of the table, leaving no spare slot."""
    while headers := segment_headers(path, kind):
        data = path.read_bytes()
        (start,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
        position = headers[0][0]
        overwrite(path, position, data[position + 56 : start + count * 56])
        overwrite(path, 56, struct.pack("<H", count - 1))


def remove_section_headers(path):
    """As sstrip does."""
    overwrite(path, 40, bytes(8))
    overwrite(path, 60, bytes(4))
