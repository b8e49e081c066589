"""SeaweedFS as a real S3 server on loopback."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
import s3fs

from tests.helpers import ROOT

BUCKET, KEY, SECRET = "speech", "test-key", "test-secret"
SECOND_KEY = "second-key"  # with the same secret


class Server:
    """It keeps its ports and its data over a kill."""

    def __init__(self, folder, certificate=None):
        weed = shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
        if weed is None:
            reason = "SeaweedFS is not installed; `make s3-server` installs it with micromamba, mamba or conda"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        keys = [{"accessKey": key, "secretKey": SECRET} for key in (KEY, SECOND_KEY)]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        *usual, secure = free_ports(5)
        ports = dict(zip(("master", "volume", "filer", "s3"), usual, strict=True))
        flags = "-ip=127.0.0.1 -s3 -s3.port.iceberg=0 -master.peers=none -master.telemetry=false "
        flags += "-master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0 -volume.minFreeSpace=10MiB"
        flags += " -idleTimeout=3600 -s3.idleTimeout=3600"  # the benchmarks' streams rest between their turns
        self._command = [weed, "server", f"-dir={folder}", f"-s3.config={folder / 'keys.json'}", *flags.split()]
        self._command += [f"-{part}.port={port}" for part, port in ports.items()]
        self._command += [f"-{part}.localSocket={part}.sock" for part in ("filer", "s3")]
        if certificate:
            self._command += [f"-s3.cert.file={certificate.path}", f"-s3.key.file={certificate.key}"]
            self._command += [f"-s3.port.https={secure}"]
            self.secure_endpoint = f"https://127.0.0.1:{secure}"
        self._folder, self._port = folder, ports["s3"]
        self.endpoint = f"http://127.0.0.1:{self._port}"

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def client(self):
        return s3fs.S3FileSystem(endpoint_url=self.endpoint, key=KEY, secret=SECRET, skip_instance_cache=True)

    def wait_until_it_takes_writes(self):
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self._port), timeout=1).close()
                client = self.client()
                client.makedirs(BUCKET, exist_ok=True)
                return client.pipe_file(f"{BUCKET}/ready", b"yes")
            except OSError:
                time.sleep(0.2)
        pytest.fail(f"SeaweedFS did not start:\n{(self._folder / 'log').read_text()[-3000:]}")


@contextmanager
def running(folder, certificate=None):
    server = Server(folder, certificate)
    server.start()
    try:
        server.wait_until_it_takes_writes()
        yield server
    finally:
        server.kill()


def free_ports(count):
    """Each part also takes its port plus 10,000. Both stay below the range that the kernel hands to clients."""
    for _ in range(100):
        first = random.SystemRandom().randrange(12_000, 22_000)
        try:
            with ExitStack() as stack:
                for port in (first + n + shift for n in range(count) for shift in (0, 10_000)):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
        except OSError:
            continue
        return range(first, first + count)
    pytest.fail("found no free ports")
