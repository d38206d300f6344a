"""A package is the same file wherever it was built."""

import json

import pytest
from pip._vendor.distlib.scripts import ScriptMaker

from rocforge.builders.traces import PLACEHOLDER, remove_traces
from rocforge.files import record_hash, sha256_of

SITE = "lib/python3.13/site-packages"
RECORD = f"{SITE}/a-1.dist-info/RECORD"


def built_in(prefix, tree):
    """A tree as pip and conda-build leave it, with a script that names the build's prefix."""
    shebang = ScriptMaker(None, None)._build_shebang(f"{prefix}/bin/python".encode(), b"")
    files = {"bin/a": shebang.decode(), f"{SITE}/a, b.py": "", RECORD: ""}
    for name, text in {**files, "info/has_prefix": f"{prefix} text bin/a\n"}.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    (tree / RECORD).write_text(
        f"../../../bin/a,{record_hash(tree / 'bin/a')},{len(files['bin/a'])}\r\n"
        f'"a, b.py",{record_hash(tree / SITE / "a, b.py")},0\r\n'
        "a-1.dist-info/RECORD,,\r\n"
    )
    paths = [{"_path": name, "sha256": sha256_of(tree / name)} for name in files]
    paths[0] |= {"file_mode": "text", "prefix_placeholder": prefix}
    (tree / "info/paths.json").write_text(json.dumps({"paths": paths}))
    remove_traces(tree)
    return {str(p.relative_to(tree)): p.read_text() for p in tree.rglob("*") if p.is_file()}


@pytest.fixture
def files(tmp_path):
    return built_in("/home/someone/work/_h_env", tmp_path / "one")


@pytest.mark.parametrize("prefix", ["/scratch/_h_env", "/too-long-for-a-shebang" * 10])
def test_two_folders_give_the_same_files(files, tmp_path, prefix):
    assert files == built_in(prefix, tmp_path / "other")


def test_an_installer_still_finds_the_prefix_to_replace(files, tmp_path):
    entries = json.loads(files["info/paths.json"])["paths"]
    assert files["bin/a"] == f"#!{entries[0]['prefix_placeholder']}/bin/python\n"
    assert entries[0]["prefix_placeholder"] == PLACEHOLDER
    assert [entry["sha256"] for entry in entries] == [
        sha256_of(tmp_path / "one" / entry["_path"]) for entry in entries
    ]


def test_pip_keeps_every_name_and_the_hashes_that_hold(files):
    script, module, record = files[RECORD].splitlines()
    assert (script, record) == ("../../../bin/a,,", "a-1.dist-info/RECORD,,")
    assert module == '"a, b.py",sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0'


def test_a_package_without_traces_keeps_its_bytes(tmp_path):
    (info := tmp_path / "info").mkdir()
    (info / "files").write_text("")
    (info / "paths.json").write_text('{"paths":[]}')
    remove_traces(tmp_path)
    assert (info / "paths.json").read_text() == '{"paths":[]}'
