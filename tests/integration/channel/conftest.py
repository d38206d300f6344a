import functools
import json
import os
import subprocess

import botocore.session
import pytest

from rocforge.channel.stores import anaconda, anaconda_client
from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from support.anaconda import TOKEN, standing_in
from support.channels import *  # noqa: F403
from support.channels import Channel
from support.minio import running_minio

# Otherwise each command parses S3's API description again, which takes longer than its work.
_shared_loader = functools.cache(botocore.session.create_loader)


@pytest.fixture(scope="session")
def minio(tmp_path_factory, settings):
    with running_minio(tmp_path_factory.mktemp("minio"), settings) as server:
        yield server


@pytest.fixture
def bucket(minio, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
    name = minio.new_bucket()
    return Channel(f"s3://{name}/conda/rocm", f"{minio.url}/{name}/conda/rocm", minio)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.real)])
def channel(request):
    return request.getfixturevalue(request.param)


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
        # Each command would start a client of its own, which takes longer than its work.
        start, clients = anaconda_client.AnacondaClient, {}

        def shared_client(*arguments):
            token = os.environ["ANACONDA_API_TOKEN"]
            return clients.get(token) or clients.setdefault(token, start(*arguments))

        monkeypatch.setattr(anaconda, "AnacondaClient", shared_client)
        yield stand_in
