"""Google's and Azure's emulators and a small Hub on loopback, and what points each client at them and nowhere else."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec.config
import pytest

from tests.fault_proxy import answer_with
from tests.helpers import ROOT
from tests.s3_server import BUCKET, free_ports

ACCOUNT, ACCOUNT_KEY = "tests", b64encode(b"a made-up key").decode()
HUB_TOKEN, REPOSITORY = "hf_madeup", "datasets/tests/speech"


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


def point_at_hub(endpoint, monkeypatch, home):
    """huggingface_hub reads its variables once, and may be imported already."""
    pytest.importorskip("huggingface_hub", "2")  # the lowest keeps copies of the constants that are replaced below
    from huggingface_hub import constants

    variables = {"HF_ENDPOINT": endpoint, "HF_TOKEN": HUB_TOKEN, "HF_HOME": str(home)}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    return f"hf://{REPOSITORY}"


class Hub:
    """One private repository, as a FaultProxy's `behind`. Its shards are served by a `cdn`, from signed URLs."""

    def __init__(self, folder: Path, cdn: str) -> None:
        self.folder, self.cdn = folder, cdn

    def __call__(self, request, sent):
        path = unquote(urlsplit(request.path).path)
        if request.headers.get("authorization") != f"Bearer {HUB_TOKEN}" or f"/{REPOSITORY}" not in path:
            return _json({}, 401, "RepoNotFound")
        action, _, name = path.partition(f"/{REPOSITORY}")[2].removeprefix("/").partition("/main")
        return getattr(self, f"_{action.replace('-', '_') or 'revision'}")(name.strip("/"), request, sent)

    def _revision(self, name, request, sent):
        return _json({"id": REPOSITORY.partition("/")[2], "sha": "0" * 40})

    def _resolve(self, name, request, sent):
        if not (self.folder / name).is_file():
            return _json({}, 404, "EntryNotFound")
        if name.endswith(".tar"):
            return 302, {"Location": f"{self.cdn}/{name}?Expires=1&sig=sesame"}, b""
        return answer_with(self.folder / name, request)

    def _tree(self, name, request, sent):
        if not (self.folder / name).is_dir():
            return _json({}, 404, "EntryNotFound")
        return _json([self._entry(path) for path in (self.folder / name).iterdir()])

    def _paths_info(self, name, request, sent):
        paths = [self.folder / each for each in parse_qs(sent.decode())["paths"]]
        return _json([self._entry(path) for path in paths if path.exists()])

    def _preupload(self, name, request, sent):
        files = json.loads(sent)["files"]
        return _json(
            {"files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]}
        )

    def _commit(self, name, request, sent):
        for change in map(json.loads, sent.splitlines()[1:]):
            path = self.folder / change["value"]["path"]
            if change["key"] == "file":
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b64decode(change["value"]["content"]))
            elif path.exists():
                path.unlink()
            else:
                return _json({}, 404, "EntryNotFound")
        return _json({"commitUrl": f"http://{request.headers['Host']}/{REPOSITORY}/commit/0", "commitOid": "0" * 40})

    def _entry(self, path):
        kind = "file" if path.is_file() else "directory"
        return {"type": kind, "path": str(path.relative_to(self.folder)), "size": path.stat().st_size, "oid": "0"}


def _json(document, status=200, error=None):
    headers = {"Content-Type": "application/json"} | ({"X-Error-Code": error} if error else {})
    return status, headers, json.dumps(document).encode()
