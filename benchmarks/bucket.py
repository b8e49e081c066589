"""The tests' S3 server on loopback, with and without TLS, and the servers that are slow on purpose."""

import multiprocessing
import os
import random
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import s3fs

from benchmarks.cores import OTHER_CORES, pin

LATENCY, STRAGGLERS, STRAGGLING_SECONDS = 0.03, 0.01, 2  # of the slow store


class Bucket:
    """The other end of `_serve`, which has a process of its own so that it does not take the loader's lock."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        try:
            self.name, self.endpoints, certificate, key, secret = pipe.recv()
        except EOFError:
            raise SystemExit("The S3 server did not start. `make s3-server` installs it.") from None
        # No client of this process or its children may look for real credentials or a public endpoint.
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID=key,
            AWS_SECRET_ACCESS_KEY=secret,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_ENDPOINT_URL=self.endpoints["S3"],
            AWS_CA_BUNDLE=certificate,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        self._client = s3fs.S3FileSystem(endpoint_url=self.endpoints["S3"], key=key, secret=secret)

    def upload(self, folder: Path) -> str:
        """Return the URL of the folder's copy."""
        url = f"s3://{self.name}/{folder.name}"
        for path in filter(Path.is_file, folder.rglob("*")):
            # In one PUT with a type. Or SeaweedFS takes a segment of audio for text now and then, compresses its 8 MB,
            # and spends 100 ms on each read of them.
            name = f"{url}/{path.relative_to(folder).as_posix()}"
            self._client.pipe_file(name, path.read_bytes(), chunksize=2**30, ContentType="application/x-tar")
        return url

    def presigned(self, key: str) -> str:
        return str(self._client.url(f"{self.name}/{key}", expires=24 * 3600))

    def set_delay(self, seconds: float) -> int:
        """Delay each request to the proxy, and return the bytes that it has sent so far."""
        self._pipe.send(seconds)
        return int(self._pipe.recv())


@contextmanager
def served(files: Path) -> Iterator[Bucket]:
    """Start the servers, away from the core that is timed, and point the environment at S3.

    The quick and the slow store answer as S3 would, but straight from the folders in `files`. A proxy before the real
    server would share a core with it, and the two would be slow enough to hide any latency.
    """
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    ours, theirs = multiprocessing.Pipe()
    with tempfile.TemporaryDirectory(prefix="server", dir=files) as folder:
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(Path(folder), files, theirs))
        server.start()
        theirs.close()
        try:
            yield Bucket(ours)
        finally:
            with suppress(BrokenPipeError):
                ours.send(None)
            server.join()


def _serve(folder: Path, files: Path, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    os.environ["TMPDIR"] = str(folder)  # for the server's logs
    servers, proxies = import_module("tests.s3_server"), import_module("tests.fault_proxy")
    certificate, draws = proxies.Certificate.make(folder), random.Random(0)
    with ExitStack() as stack:
        server = stack.enter_context(servers.running(folder, certificate))
        proxy, quick, slow = (stack.enter_context(proxies.FaultProxy(each)) for each in (server.endpoint, files, files))
        slow.delay = lambda: STRAGGLING_SECONDS if draws.random() < STRAGGLERS else LATENCY
        for process in (psutil.Process(), *psutil.Process().children()):
            pin(process, OTHER_CORES)
        endpoints = {"S3": server.endpoint, "S3 with TLS": server.secure_endpoint, "proxy": proxy.endpoint}
        endpoints |= {"quick store": quick.endpoint, "slow store": slow.endpoint}
        pipe.send((servers.BUCKET, endpoints, str(certificate.path), servers.KEY, servers.SECRET))
        while (delay := pipe.recv()) is not None:
            proxy.delay = delay
            proxy.requests.clear()
            pipe.send(proxy.bytes_sent)
