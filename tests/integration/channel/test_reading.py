"""Reusing what a channel has: its list of files, and one package with its report."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from rocforge.catalog.version import RocmVersion
from rocforge.channel.folder import add_to_folder
from rocforge.channel.stores import open_store, read_index
from rocforge.errors import PublishError
from rocforge.verify.report import read_report
from support.loopback import relaying, serving_folder

ROCM = RocmVersion(5, 7)


@pytest.fixture
def served(folder):
    with ExitStack() as stack:
        yield stack.enter_context(serving_folder(folder.location))


@pytest.mark.parametrize("layout", [[], ["--per-release"]])
def test_a_package_comes_back_by_either_address(channel, package, ok, tmp_path, layout):
    source = package("a", "1!2.0+local")
    ok("publish", source, "--to", channel, "--label", "nightly", *layout)
    for n, address in enumerate((channel.location, channel.url)):
        store = open_store(address)
        assert not read_index(store, ROCM).records
        index = read_index(store, ROCM, "nightly")
        assert list(index.records) == [source.name]
        copy = store.download(index, source.name, tmp_path / str(n))
        assert (copy.read_bytes(), read_report(copy)) == (source.read_bytes(), read_report(source))


def test_a_channel_that_does_not_exist_yet_is_empty(folder, served):
    assert not read_index(open_store(folder.location), ROCM).records
    assert not read_index(open_store(served), ROCM).records
    assert not Path(folder.location).exists()


def test_a_download_survives_a_bad_connection(folder, served, package, tmp_path):
    add_to_folder(Path(folder.location), [source := package("a")])
    mishaps = [502, "drop", "cut"]

    def fault(_, path):
        return mishaps.pop() if mishaps and path.endswith(".conda") else None

    with relaying(served, fault) as url:
        store = open_store(url)
        copy = store.download(read_index(store, ROCM), source.name, tmp_path)
    assert (copy.read_bytes(), mishaps) == (source.read_bytes(), [])


def test_a_damaged_or_missing_package_is_not_handed_over(folder, served, package, tmp_path):
    add_to_folder(Path(folder.location), [damaged := package("a"), absent := package("b")])
    Path(folder.location, "linux-64", damaged.name).write_bytes(b"damaged")
    Path(folder.location, "linux-64", absent.name).unlink()
    for store in map(open_store, (folder.location, served)):
        with pytest.raises(PublishError, match="changed or damaged"):
            store.download(read_index(store, ROCM), damaged.name, tmp_path / "copies")
        with pytest.raises(PublishError, match="not in the channel"):
            store.download(read_index(store, ROCM), absent.name, tmp_path / "copies")
    assert not list((tmp_path / "copies").iterdir())


@pytest.mark.parametrize("mishap", [401, 500, "drop"])
def test_a_urls_credentials_stay_out_of_errors(served, capfd, mishap):
    with relaying(served, lambda *_: mishap) as url:
        store = open_store(url.replace("//", "//me:hunter2@") + "/t/tk-hunter2-token/channel")
        with pytest.raises(PublishError, match="channel/rocforge") as failure:
            read_index(store, ROCM)
    assert "hunter2" not in f"{failure.value}{capfd.readouterr()}"


def test_a_web_address_cannot_be_published_to(served, package, refused):
    assert "can only be read" in refused("publish", package("a"), "--to", served, code=2)
