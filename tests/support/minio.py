"""A real MinIO server from conda-forge, on loopback."""

import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import boto3
import requests

from rocforge.progress import Progress
from rocforge.system.conda import tool_environment
from rocforge.system.process import tethered

KEY_ID = "dummy-key-id-for-tests"
SECRET = "dummy-secret-for-tests"


@dataclass
class Minio:
    url: str

    @property
    def environment(self):
        """All that boto3 needs, so that it looks nowhere else for a server or credentials."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    @cached_property
    def client(self):
        session = boto3.Session(KEY_ID, SECRET, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.url)

    def new_bucket(self):
        """A bucket whose objects anyone may fetch but nobody may list, as is usual."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        statement = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{name}/*",
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self.client.put_bucket_policy(Bucket=name, Policy=policy)
        return name


@contextmanager
def running_minio(folder, settings):
    program = tool_environment(["minio-server"], settings, Progress()) / "bin/minio"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",  # Accepts the root disk, and sets less memory aside.
    }
    argv = [program, "server", "--quiet", "--address", address, folder / "data"]
    log = folder / "minio.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            tethered(argv, env=environment, inherit=()), stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while not _is_ready(address):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield Minio(f"http://{address}")
    finally:
        server.terminate()
        server.wait()


def _is_ready(address):
    try:
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://{address}/minio/health/cluster", timeout=5).ok
    except requests.RequestException:
        return False
