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


@contextmanager
def running(folder):
    """Start the server, and yield its endpoint once the bucket takes writes."""
    weed = shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
    if weed is None:
        reason = "SeaweedFS is not installed; `make s3-server` installs it with micromamba, mamba or conda"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(("master", "volume", "filer", "s3"), _free_ports(4), strict=True))
    flags = "-ip=127.0.0.1 -s3 -s3.port.iceberg=0 -master.peers=none -master.telemetry=false "
    flags += "-master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0 -volume.minFreeSpace=10MiB"
    command = [weed, "server", f"-dir={folder}", f"-s3.config={folder / 'keys.json'}", *flags.split()]
    command += [f"-{part}.port={port}" for part, port in ports.items()]
    command += [f"-{part}.localSocket={part}.sock" for part in ("filer", "s3")]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            yield _when_ready(server, ports["s3"], folder / "log")
        finally:
            server.kill()


def _free_ports(count):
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


def _when_ready(server, port, log):
    endpoint, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
            client = s3fs.S3FileSystem(endpoint_url=endpoint, key=KEY, secret=SECRET, skip_instance_cache=True)
            client.makedirs(BUCKET, exist_ok=True)
            client.pipe_file(f"{BUCKET}/ready", b"yes")
        except OSError:
            time.sleep(0.2)
        else:
            return endpoint
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
