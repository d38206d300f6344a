"""Real anaconda-client against a stand-in on loopback. The real service is never contacted."""

import json
import subprocess

import pytest

from rocforge.catalog.version import RocmVersion
from rocforge.channel.records import read_record
from rocforge.channel.stores import anaconda_client, open_store, read_index
from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from rocforge.verify.report import read_report
from support.anaconda import OWNER, TOKEN, standing_in

pytestmark = pytest.mark.real

CHANNEL = f"anaconda://{OWNER}"


@pytest.fixture
def service(settings, tmp_path, monkeypatch):
    tools = tool_environment(anaconda_client.TOOLS, settings, Progress())
    monkeypatch.setattr(anaconda_client, "tool_environment", lambda *_: tools)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROCFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BINSTAR_CONFIG_DIR", str(tmp_path / "client"))
    monkeypatch.setenv("ANACONDA_API_TOKEN", TOKEN)
    for name in ("BINSTAR_API_TOKEN", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    with standing_in() as stand_in:
        (tmp_path / "client/data").mkdir(parents=True)
        (tmp_path / "client/data/config.yaml").write_text(json.dumps({"url": stand_in.url}))
        # Were that file overlooked, the client would turn to the real service.
        ask = "from binstar_client.utils import get_server_api as api; print(api().domain)"
        server = subprocess.check_output([tools / "bin/python", "-I", "-c", ask], text=True)
        assert server.strip() == stand_in.url
        yield stand_in


def test_publishing_labels_files_only_once_all_are_there(service, stack, ok, tmp_path):
    packages = stack()
    service.faults = {
        ("GET", "channels"): 502,
        ("POST", "storage"): 503,
        ("POST", "commit"): "lose",
        ("POST", "channels"): "lose",
    }
    ok("publish", *packages.values(), "--to", CHANNEL)
    assert service.under("main") == {path.name for path in packages.values()}
    assert not service.faults
    order = [name for _, label, name in service.labelled if label == "main"]
    places = [order.index(packages[role].name) for role in ("mutex", "magma", "pytorch")]
    assert places == sorted(places)
    assert ok("publish", *packages.values(), "--to", CHANNEL) == "Nothing to do.\n"

    store, magma = open_store(CHANNEL), packages["magma"]
    index = read_index(store, RocmVersion(5, 7))
    assert read_record(magma).items() <= index.records[magma.name].items()
    copy = store.download(index, magma.name, tmp_path)
    assert (copy.read_bytes(), read_report(copy)) == (magma.read_bytes(), read_report(magma))


def test_refusals_label_nothing_and_show_no_token(service, package, ok, refused, monkeypatch):
    ok("publish", package("a"), "--to", CHANNEL)
    other = package("a", files={"x": "other"})
    error = refused("publish", package("0"), other, "--to", CHANNEL, "--label", "nightly")
    assert "other bytes" in error
    assert service.under("nightly") == set()
    monkeypatch.setenv("ANACONDA_API_TOKEN", "a-token-that-was-revoked")
    error = refused("publish", package("b"), "--to", CHANNEL)
    assert "401" in error
    assert "revoked" not in error


def test_nightlies_are_promoted_expired_and_restored(service, package, ok):
    base = package("base")
    nights = [package("a", f"1.dev2026010{day}", depends=["base"]) for day in (1, 2, 3)]
    first, second, third = (path.name for path in nights)
    ok("publish", base, *nights, "--to", CHANNEL, "--label", "nightly", "--per-release")
    assert f"{OWNER}/label/rocm5.7" in ok("promote", CHANNEL, second)
    assert service.under("rocm5.7") == {base.name, second}
    ok("expire", CHANNEL, "--keep", 1)
    assert service.under("nightly-rocm5.7") == {base.name, third}
    ok("restore", CHANNEL, "--label", "nightly", "--rocm", "5.7")
    assert service.under("nightly-rocm5.7") == {base.name, first, second, third}
    ok("expire", CHANNEL, "--keep", 1)
    ok("expire", CHANNEL, "--keep", 1)
    # What stable still offers is not deleted with its nightly.
    assert service.under("uploaded") == {base.name, second, third}
    assert service.under("nightly-rocm5.7-expired") == set()
