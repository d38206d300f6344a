import json
from pathlib import PurePath

import pytest

from rocforge.suppliers import detect
from rocforge.suppliers.detect import find_installations, version_of


def defines(macro, *numbers):
    parts = zip(("MAJOR", "MINOR", "PATCH"), numbers, strict=True)
    return "".join(f"#define {macro}_VERSION_{part}   {number}\r\n" for part, number in parts)


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)
    return file


def install(folder, version):
    write(folder / ".info/version", f"{version}-104\n")
    return write(folder / "bin/hipcc").parent.parent


@pytest.fixture
def find(tmp_path):
    def find(**environment):
        found = find_installations(environment, tmp_path / "opt", tmp_path / "usr")
        return [(str(one.root.relative_to(tmp_path)), str(one.version)) for one in found]

    return find


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".info/version", "6.4.0-123\n", "6.4.0"),
        (".info/version-dev", "5.1.1-48", "5.1.1"),
        ("include/rocm-core/rocm_version.h", defines("ROCM", 7, 10, 1), "7.10.1"),
        ("include/rocm_version.h", defines("ROCM", 5, 4, 2), "5.4.2"),
        ("include/hip/hip_version.h", defines("HIP", 5, 7, 31921), "5.7"),
        (".info/version", "unknown", "None"),
    ],
)
def test_versions(tmp_path, name, text, expected):
    write(tmp_path / "opt/rocm-x" / name, text)
    (tmp_path / "opt/rocm").symlink_to("/opt/rocm-x")
    assert str(version_of(PurePath("/opt/rocm"), tmp_path)) == expected


def test_hipcc_is_followed_through_alternatives(tmp_path, find):
    rocm = install(tmp_path / "elsewhere/rocm-6.2.0", "6.2.0")
    (tmp_path / "alternative").symlink_to(rocm / "bin/hipcc")
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/hipcc").symlink_to(tmp_path / "alternative")
    found = find(PATH=str(tmp_path / "usr/bin"), ROCM_PATH="", ROCM_HOME=" ")
    assert found == [("elsewhere/rocm-6.2.0", "6.2.0")]


def test_usr_is_rocm_only_with_hips_headers(tmp_path, find):
    environment = {"PATH": str(write(tmp_path / "usr/bin/hipcc").parent)}
    assert find(**environment, ROCM_PATH=str(tmp_path / "usr")) == []
    write(tmp_path / "usr/include/hip/hip_version.h", defines("HIP", 5, 7, 31921))
    assert find(**environment) == find() == [("usr", "5.7")]


def test_order_of_preference(tmp_path, find):
    for version in ("7.2.0", "7.10.0", "7.2.1", "5.4.2"):
        install(tmp_path / f"opt/rocm-{version}", version)
    (tmp_path / "opt/rocm").symlink_to("rocm-5.4.2")
    found = find(
        PATH=str(install(tmp_path / "c", "6.2.0") / "bin"),
        ROCM_HOME=str(install(tmp_path / "b", "6.1.0")),
        ROCM_PATH=f"{install(tmp_path / 'a', '6.0.0')}/",
    )
    expected = ["6.0.0", "6.1.0", "6.2.0", "5.4.2", "7.10.0", "7.2.1", "7.2.0"]
    assert [version for _, version in found] == expected


def test_the_command(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("ROCM_HOME", str(rocm := install(tmp_path / "rocm", "5.4.2")))
    code, out, err = cli("detect", "--json")
    assert (code, json.loads(out)) == (0, {"root": str(rocm), "version": "5.4.2"})
    assert "ROCM_PATH" in err
    assert f"5.4.2    {rocm}" in cli("detect")[1]


def test_the_command_without_rocm(cli, monkeypatch):
    monkeypatch.setattr(detect, "find_installations", list)
    code, out, err = cli("detect", "--json")
    assert (code, json.loads(out)) == (3, {"root": None, "version": None})
    assert "No ROCm was found" in err
