"""An HTTP proxy on loopback that makes a store misbehave, and records what is asked of it."""

import asyncio
import os
import random
import select
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager, suppress
from hashlib import md5
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from aiohttp import ClientError, ClientSession, TCPConnector, web
from multidict import CIMultiDict
from yarl import URL

REFUSALS = {
    "error": (500, "InternalError"),
    "throttle": (503, "SlowDown"),
    "too_many": (429, "TooManyRequests"),
    "denied": (403, "AccessDenied"),
    "expired": (400, "ExpiredToken"),
    "not_found": (404, "NoSuchKey"),
    "error_page": (200, "Maintenance"),
}
PASSING_FAULTS = ("stall", "error", "throttle", "too_many", "reset", "lost_answer", "cut", "short", "flip")
OWN_HEADERS = {"connection", "expect", "transfer-encoding"}


class Request(NamedTuple):
    method: str
    path: str
    headers: CIMultiDict
    fault: str | None
    connection: int = 0  # the client's port

    @property
    def is_signed_link(self):
        return "X-Amz-Signature=" in self.path or "sig=" in self.path


class Certificate(NamedTuple):
    """For 127.0.0.1, signed by itself."""

    path: Path
    key: Path

    @classmethod
    def make(cls, folder):
        if not shutil.which("openssl"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("openssl is not installed")
        made = cls(folder / "certificate.pem", folder / "key.pem")
        flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=tests"
        flags += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", *flags.split(), "-out", made.path, "-keyout", made.key], check=True, capture_output=True
        )
        return made


def at_random(share, faults=PASSING_FAULTS):
    """Make that share of all requests fail in each of the ways."""
    generator = random.Random(0)
    return lambda request: generator.choices([*faults, None], [share] * len(faults) + [1 - share * len(faults)])[0]


def on_shards(fault):
    return lambda request: fault if "/shards/" in request.path else None


class FaultProxy:
    """Stands before a server's endpoint, serves a folder, or lets a function answer.

    `choose(request)` names each request's fault, or None. It may also give an answer: a status, headers and a body.
    """

    def __init__(self, behind, certificate: Certificate | None = None) -> None:
        self.behind, self.choose, self.delay = behind, lambda request: None, 0.0
        self._tls = certificate and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if certificate:
            self._tls.load_cert_chain(*certificate)
        self.requests: list[Request] = []
        self.bytes_sent = 0

    def __enter__(self) -> "FaultProxy":
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def faults(self):
        return Counter(request.fault for request in self.requests if request.fault)

    @property
    def shard_requests(self):
        return [request for request in self.requests if "/shards/" in unquote(request.path)]

    async def _start(self):
        self._client = ClientSession(connector=TCPConnector(limit=0), auto_decompress=False)
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self._tls).start()
        self.endpoint = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._client.close()

    async def _handle(self, incoming):
        port = incoming.transport.get_extra_info("peername")[1]
        request = Request(incoming.method, incoming.raw_path, CIMultiDict(incoming.headers), None, port)
        fault = self.choose(request)
        fault, given = (str(fault[0]), fault) if isinstance(fault, tuple) else (fault, None)
        self.requests.append(request._replace(fault=fault))
        if "Expect" in incoming.headers:
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        sent = await incoming.content.read()
        await asyncio.sleep(3600 if fault == "stall" else self.delay() if callable(self.delay) else self.delay)
        if given:
            return web.Response(status=given[0], headers=given[1], body=given[2])
        if fault in REFUSALS:
            status, code = REFUSALS[fault]
            return web.Response(status=status, text=f"<Error><Code>{code}</Code><Message>{code}</Message></Error>")
        if fault == "reset":
            return _reset(incoming)
        if fault == "ignore_range":
            request.headers.pop("Range", None)
        sent = _flipped(sent) if fault == "flip" else sent
        if request.headers.get("Content-MD5") not in (None, b64encode(md5(sent).digest()).decode()):
            return web.Response(status=400, text="<Error><Code>BadDigest</Code></Error>")  # not every SeaweedFS checks
        try:
            status, headers, body = await self._answer(request, sent)
        except ClientError:  # the server is down
            return _reset(incoming)
        if fault == "lost_answer":
            return _reset(incoming)
        if status < 300 and request.method == "GET":
            body = _flipped(body) if fault == "flip" else body[: len(body) // 2] if fault == "short" else body
            headers["Content-Length"] = str(len(body))
        response = web.StreamResponse(status=status, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(incoming)
            while fault == "trickle" and body:
                await response.write(body[:1])
                await asyncio.sleep(0.01)
                body = body[1:]
            if fault == "cut":
                await response.write(body[: len(body) // 2])
                return _reset(incoming)
            self.bytes_sent += len(body)
            await response.write(body)
        return response

    async def _answer(self, request, sent):
        if callable(self.behind):
            return self.behind(request, sent)
        if isinstance(self.behind, Path):
            return answer_with(self.behind / unquote(urlsplit(request.path).path).lstrip("/"), request)
        # The Host header stays as it is, because the signature covers it.
        url = URL(self.behind + request.path, encoded=True)
        options = {"headers": _passed_on(request.headers), "data": sent or None, "skip_auto_headers": ["Content-Type"]}
        async with self._client.request(request.method, url, **options) as answer:
            return answer.status, _passed_on(answer.headers), await answer.read()


@contextmanager
def tunnel():
    """A forward proxy for HTTPS, to loopback only. It gives its URL, and a list of each connection's target."""
    targets = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            target = self.rfile.readline().split()[1].decode()
            while self.rfile.readline().strip():
                pass
            targets.append(target)
            with socket.create_connection(("127.0.0.1", int(target.rpartition(":")[2]))) as server, suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: server, server: self.connection}
                while data := (end := select.select(other, [], [])[0][0]).recv(2**16):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", targets
        server.shutdown()


def answer_with(path, request):
    wanted = request.headers.get("Range")
    if not path.is_file():
        return 404, {}, b""
    if wanted is None:
        return 200, {"Content-Length": str(path.stat().st_size)}, b"" if request.method == "HEAD" else path.read_bytes()
    first, last = wanted.removeprefix("bytes=").split("-")
    with path.open("rb") as file:
        file.seek(int(first))
        body = file.read(int(last) + 1 - int(first) if last else -1)
    return 206 if body else 416, {}, body


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in OWN_HEADERS}


def _flipped(body):
    middle = len(body) // 2
    return body and body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def _reset(incoming):
    if incoming.transport:
        incoming.transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        incoming.transport.abort()
    raise asyncio.CancelledError
