"""Google's and Azure's emulators on loopback, and what points each client at them and nowhere else."""

import os
import shutil
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import contextmanager

import fsspec.config
import pytest

from tests.helpers import ROOT
from tests.s3_server import BUCKET, free_ports

ACCOUNT, ACCOUNT_KEY = "tests", b64encode(b"a made-up key").decode()


@contextmanager
def _listening(command, folder, **variables):
    """The command ends with the flag for its port."""
    [port] = free_ports(1)
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, str(port)], stdout=log, stderr=log, cwd=folder, env=os.environ | variables
        )
    try:
        deadline = time.monotonic() + 90
        while not _answers(port):
            assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def gcs_emulator(folder):
    flags = f"-m gcp_storage_emulator start --in-memory --quiet --default-bucket {BUCKET} --host 127.0.0.1 --port"
    return _listening([sys.executable, *flags.split()], folder)


def point_at_gcs(endpoint, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    return f"gs://{BUCKET}"


@contextmanager
def azurite(folder):
    path = f"{ROOT / '.tools/azurite/node_modules/.bin'}{os.pathsep}{os.environ['PATH']}"
    if not (program := shutil.which("azurite-blob", path=path)):
        reason = "Azurite is not installed; `make azure-server` installs it with npm"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    flags = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent --blobHost 127.0.0.1 --blobPort"
    with _listening([program, *flags.split()], folder, AZURITE_ACCOUNTS=f"{ACCOUNT}:{ACCOUNT_KEY}") as endpoint:
        from azure.storage.blob import BlobServiceClient

        BlobServiceClient.from_connection_string(connection_string(endpoint)).create_container(BUCKET)
        yield endpoint


def connection_string(endpoint, credential=f"AccountKey={ACCOUNT_KEY}"):
    return f"AccountName={ACCOUNT};{credential};BlobEndpoint={endpoint}/{ACCOUNT}"


def point_at_azure(endpoint, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(endpoint))
    return f"az://{BUCKET}"
