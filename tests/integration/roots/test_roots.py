"""Roots made by the real apt, from a three-package distribution on loopback."""

import base64
import shutil
from dataclasses import replace

import pytest

from rocforge.errors import InputError, MachineError
from rocforge.files import sha256_of
from rocforge.roots import root as roots
from rocforge.roots.apt import available_versions
from rocforge.roots.root import RootSpec, cached_root, ensure_root
from rocforge.system import host_tools
from support.apt_repository import make_deb, publish
from support.http_server import serve, unreachable
from support.standin_compiler import compiler_root, host_path

pytestmark = pytest.mark.real

SPEC = RootSpec("debian", "tiny", ("tool",))


@pytest.fixture(scope="module")
def mirror(settings, tmp_path_factory):
    work, mirror = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("mirror")
    for name in ("base/sbin/ldconfig", "tool/bin/mawk", "tool/usr/share/doc/tool/copyright"):
        (work / name).parent.mkdir(parents=True)
        (work / name).touch()
    shutil.copy(host_path(compiler_root(settings), "/sbin/ldconfig"), work / "base/sbin")
    (work / "tool/bin/a link").symlink_to("/sbin/ldconfig")
    make_deb(work / "base", mirror, "base", "1")
    make_deb(work / "tool", mirror, "tool", "1:2.0~rc1")
    make_deb(work / "broken", mirror, "broken", "1", depends="absent")
    publish([mirror], "tiny", mirror / "key.asc", settings)
    return mirror


@pytest.fixture
def server(mirror, monkeypatch):
    monkeypatch.setattr(roots, "BASE_PACKAGES", ("base",))
    monkeypatch.setitem(
        host_tools.KEYRINGS, "debian", host_tools.Requirement(str(mirror / "key.asc"), "k")
    )
    with serve(mirror) as server:
        yield server


@pytest.fixture
def tiny(fresh, server):
    return replace(fresh, debian_mirror=server.url)


def test_a_root_records_what_it_is_made_of(tiny, mirror, progress):
    assert cached_root(SPEC, tiny) is None
    assert available_versions(SPEC, ["tool", "absent"], tiny) == {"tool": "1:2.0~rc1"}
    root = ensure_root(SPEC, tiny, progress)

    tool = root.packages["tool"]
    assert tool.version == "1:2.0~rc1"
    assert tool.sha256 == sha256_of(mirror / "pool/main/tool_2.0~rc1_amd64.deb")
    assert set(tool.files) == {"/usr/bin/mawk", "/usr/bin/a link", "/usr/share/doc/tool/copyright"}
    assert root.owner("/bin/awk") == root.owner("/bin/a link") == tool
    assert root.owner("/usr/sbin/ldconfig").name == "base"
    assert root.owner("/etc/passwd") is None
    assert not list(tiny.cache.rglob("*.deb"))

    with unreachable() as url:
        assert ensure_root(SPEC, replace(tiny, debian_mirror=url), progress) == root


def test_an_interrupted_root_fetches_nothing_twice(tiny, server, progress):
    server.blocked = "tool_"
    with pytest.raises(MachineError, match=r"(?s)403.*logs/root-tiny"):
        ensure_root(SPEC, tiny, progress)
    assert cached_root(SPEC, tiny) is None
    server.blocked = None
    assert set(ensure_root(SPEC, tiny, progress).packages) == {"base", "tool"}
    assert sum("base_" in path for path, _ in server.requests) == 1


def test_failures_come_before_any_package_is_fetched(tiny, server, progress, monkeypatch):
    with pytest.raises(MachineError, match="Unable to locate package nonesuch"):
        ensure_root(replace(SPEC, packages=("nonesuch",)), tiny, progress)
    with pytest.raises(MachineError, match="broken : Depends: absent"):
        ensure_root(replace(SPEC, packages=("broken",)), tiny, progress)
    monkeypatch.setattr(roots, "_SPARE_BYTES", 10**18)
    with pytest.raises(MachineError, match="GB is free"):
        ensure_root(SPEC, tiny, progress)
    assert not any(path.endswith(".deb") for path, _ in server.requests)


def test_a_repository_signed_with_another_key_is_refused(tiny, settings, tmp_path, progress):
    make_deb(tmp_path / "work", tmp_path / "extra", "extra", "1")
    publish([tmp_path / "extra"], "tiny", tmp_path / "right.asc", settings)
    publish([], "tiny", tmp_path / "wrong.asc", settings)
    body = (tmp_path / "right.asc").read_text().partition("\n\n")[2].partition("\n=")[0]
    (tmp_path / "right.gpg").write_bytes(base64.b64decode(body))  # a binary key serves as well
    with serve(tmp_path / "extra") as extra:
        right = roots.Repository(extra.url, "tiny", ("main",), tmp_path / "right.gpg")
        assert available_versions(replace(SPEC, repositories=(right,)), ["extra"], tiny)
        wrong = replace(right, key=tmp_path / "wrong.asc")
        with pytest.raises(MachineError, match=r"NO_PUBKEY|Missing key"):
            ensure_root(RootSpec("debian", "tiny", ("extra",), (wrong,)), tiny, progress)
    assert not any(path.endswith(".deb") for path, _ in extra.requests)


@pytest.mark.parametrize(("suite", "package"), [("../x", "a"), ("sid", "-oX=y"), ("sid", "a b")])
def test_names_cannot_be_paths_or_options(suite, package):
    with pytest.raises(InputError):
        RootSpec("debian", suite, (package,))
