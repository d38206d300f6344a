import hashlib
import io
import json
import os
import struct
import tarfile
import zipfile

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from rocforge.channel.folder import add_to_folder
from rocforge.channel.records import read_record
from rocforge.errors import InputError
from support.conda_client import conda_install


def test_a_record_is_the_index_file_with_size_and_hashes(package):
    path = package("a", "2.0", "h1_3", depends=["b >=1"], build_number=3)
    os.utime(path, (0, 1_700_000_000))
    content = path.read_bytes()
    assert read_record(path) == {
        "name": "a",
        "version": "2.0",
        "build": "h1_3",
        "build_number": 3,
        "depends": ["b >=1"],
        "subdir": "linux-64",
        "timestamp": 1_700_000_000_000,
        "size": len(content),
        "md5": hashlib.md5(content).hexdigest(),
        "sha256": hashlib.sha256(content).hexdigest(),
    }


def test_the_older_format_is_indexed_under_its_own_key(tmp_path):
    index = json.dumps({"name": "a", "version": "1", "build": "0", "build_number": 0}).encode()
    member = tarfile.TarInfo("info/index.json")
    member.size = len(index)
    with tarfile.open(tmp_path / "a-1-0.tar.bz2", "w:bz2") as archive:
        archive.addfile(member, io.BytesIO(index))
    add_to_folder(tmp_path / "out", [tmp_path / "a-1-0.tar.bz2"])
    repodata = json.loads((tmp_path / "out/linux-64/repodata.json").read_text())
    assert (list(repodata["packages"]), repodata["packages.conda"]) == (["a-1-0.tar.bz2"], {})


@pytest.mark.parametrize(
    "fields",
    [{"build_number": "0"}, {"constrains": "b"}, {"subdir": "../x"}, {"padding": "x" * (1 << 20)}],
    ids=lambda fields: next(iter(fields)),
)
def test_metadata_that_would_spoil_an_index_is_refused(package, fields):
    with pytest.raises(InputError, match="not a conda package"):
        read_record(package("a", **fields))


@hypothesis_settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(position=st.integers(0, 2000), damage=st.binary(min_size=1, max_size=4), cut=st.booleans())
def test_damage_is_an_error_never_a_crash(package, position, damage, cut):
    path = package("a", report=False)
    content = path.read_bytes()
    position %= len(content)
    path.write_bytes(
        content[:position] + damage + (b"" if cut else content[position + len(damage) :])
    )
    try:
        record = read_record(path)
    except InputError:
        return
    assert record["name"] == "a"


class _Sparse(io.FileIO):
    def write(self, block):
        if block is not _ZEROS:
            return super().write(block)
        self.seek(len(block), io.SEEK_CUR)
        return len(block)


_ZEROS = bytes(1 << 20)


@pytest.mark.real
@pytest.mark.slow
def test_a_package_over_two_gib_is_indexed_and_installed(package, settings, tmp_path):
    small, mebibytes = package("large"), 2049
    large = tmp_path / small.name
    # A frame that zstd skips makes the archive large at no cost in compression or disk.
    with (
        zipfile.ZipFile(small) as old,
        _Sparse(large, "w") as file,
        zipfile.ZipFile(file, "w") as new,
    ):
        for name in old.namelist():
            with new.open(name, "w", force_zip64=True) as member:
                member.write(old.read(name))
                if name.startswith("pkg-"):
                    member.write(struct.pack("<II", 0x184D2A50, mebibytes << 20))
                    for _ in range(mebibytes):
                        member.write(_ZEROS)
    add_to_folder(tmp_path / "out", [large])
    repodata = json.loads((tmp_path / "out/linux-64/repodata.json").read_text())
    assert repodata["packages.conda"][large.name]["size"] == large.stat().st_size > 2**31
    try:
        conda_install(tmp_path / "user", [tmp_path / "out"], ["large"], settings)
    finally:
        (tmp_path / "user/pkgs" / large.name).unlink(missing_ok=True)
    assert (tmp_path / "user/env/share/large.txt").read_text() == "large-1.0-0"
