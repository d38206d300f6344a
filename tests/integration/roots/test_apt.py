import base64
import re
from dataclasses import replace
from pathlib import Path

import pytest

from rocforge.errors import InputError, MachineError
from rocforge.files import sha256_of
from rocforge.roots import apt_sources
from rocforge.roots.apt import fetch_source
from rocforge.roots.apt_index import keyring_of
from rocforge.roots.root import RootSpec
from rocforge.system import host_tools
from rocforge.system.process import Log
from support.apt_repository import publish
from support.http_server import serve


@pytest.mark.real
@pytest.mark.parametrize(
    ("distribution", "suites", "components"),
    [
        ("debian", ["sid"], "main"),
        ("ubuntu", ["noble", "noble-updates", "noble-security"], "main universe"),
    ],
)
def test_default_mirrors_are_mmdebstraps(fresh, progress, distribution, suites, components):
    host_tools.require(host_tools.APT_TOOLS, fresh, progress)
    spec = RootSpec(distribution, suites[0], ())
    keyring = Path(host_tools.KEYRINGS[distribution].provides)
    text = apt_sources.sources(spec, "deb", keyring, fresh, Log.start("sources", fresh))
    assert re.findall("Suites: (.*)", text) == suites
    assert set(re.findall("Components: (.*)", text)) == {components}
    assert all(distribution in value for value in re.findall("(?:URIs|Signed-By): (.*)", text))


@pytest.mark.real
def test_ubuntus_keyring_is_there_whatever_the_host(settings, progress):
    keyring = keyring_of("ubuntu", Log.start("keyring", settings), settings, progress)
    assert b"Ubuntu Archive Automatic Signing Key" in keyring.read_bytes()
    assert apt_sources.armoured(keyring)


def test_the_hosts_network_settings_carry_over_but_not_its_trust():
    kept = ['Acquire::http::Proxy "http://127.0.0.1:1";', 'Acquire::Check-Valid-Until "false";']
    dropped = ['Acquire::AllowInsecureRepositories "1";', 'APT::Get::AllowUnauthenticated "1";']
    lines = apt_sources.configuration(kept + dropped).splitlines()
    assert [line for line in kept + dropped if line in lines] == kept


def test_a_key_may_be_binary_or_have_crlf(tmp_path):
    key, packet = tmp_path / "key", b"\x99" + bytes(range(100))
    key.write_bytes(packet)
    armoured = apt_sources.armoured(key)
    assert base64.b64decode("".join(armoured.splitlines()[1:-1])) == packet
    key.write_text(f"A preamble\n{armoured}\n", newline="\r\n")
    assert apt_sources.armoured(key) == armoured
    key.write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match="not an OpenPGP public key"):
        apt_sources.armoured(key)


@pytest.mark.real
def test_a_source_file_is_found_through_apt_then_cached(fresh, tmp_path, progress, monkeypatch):
    (mirror := tmp_path / "mirror").mkdir()
    (tarball := mirror / "tool_1+ds.orig.tar.xz").write_text("source")
    sha256 = sha256_of(tarball)
    (mirror / "Sources").write_text(
        "Package: tool\nBinary: tool\nVersion: 1+ds-1\nDirectory: .\n"
        f"Checksums-Sha256:\n {sha256} 6 {tarball.name}\n"
    )
    publish([mirror], "tiny", key := tmp_path / "key.asc", fresh)
    monkeypatch.setitem(host_tools.KEYRINGS, "debian", host_tools.Requirement(str(key), "keyring"))
    with serve(mirror) as server:
        tiny = replace(fresh, debian_mirror=server.url)
        with pytest.raises(MachineError, match=r"has no \*\.zip, only tool_1"):
            fetch_source("tiny", "tool", "*.zip", sha256, tiny, progress)
        file = fetch_source("tiny", "tool", "*.orig.tar.xz", sha256, tiny, progress)
    assert (file.name, file.read_text()) == (tarball.name, "source")

    monkeypatch.setenv("PATH", "")
    assert fetch_source("tiny", "tool", "*.orig.tar.xz", sha256, tiny, progress) == file
