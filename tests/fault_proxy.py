"""An HTTP proxy on loopback that makes a store misbehave, and records what is asked of it."""

import asyncio
import random
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import ClientError, ClientSession, TCPConnector, web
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
    headers: dict
    fault: str | None


def at_random(share, faults=PASSING_FAULTS):
    """Make that share of all requests fail in each of the ways."""
    generator = random.Random(0)
    return lambda request: generator.choices([*faults, None], [share] * len(faults) + [1 - share * len(faults)])[0]


def on_shards(fault):
    return lambda request: fault if "/shards/" in request.path else None


class FaultProxy:
    """Stands before a server's endpoint, or serves a folder. `choose(request)` names each request's fault, or None."""

    def __init__(self, behind: str | Path) -> None:
        self.behind, self.choose, self.delay = behind, lambda request: None, 0.0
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
        return [request for request in self.requests if "/shards/" in request.path]

    async def _start(self):
        self._client = ClientSession(connector=TCPConnector(limit=0), auto_decompress=False)
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.endpoint = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._client.close()

    async def _handle(self, incoming):
        request = Request(incoming.method, incoming.raw_path, dict(incoming.headers), None)
        fault = self.choose(request)
        self.requests.append(request._replace(fault=fault))
        if "Expect" in incoming.headers:
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        sent = await incoming.content.read()
        await asyncio.sleep(3600 if fault == "stall" else self.delay)
        if fault in REFUSALS:
            status, code = REFUSALS[fault]
            return web.Response(status=status, text=f"<Error><Code>{code}</Code><Message>{code}</Message></Error>")
        if fault == "reset":
            return _reset(incoming)
        if fault == "ignore_range":
            request.headers.pop("Range", None)
        try:
            status, headers, body = await self._answer(request, _flipped(sent) if fault == "flip" else sent)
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
            for at in range(len(body)) if fault == "trickle" else ():
                await response.write(body[at : at + 1])
                await asyncio.sleep(0.01)
            if fault == "cut":
                await response.write(body[: len(body) // 2])
                return _reset(incoming)
            self.bytes_sent += len(body)
            await response.write(body)
        return response

    async def _answer(self, request, sent):
        if isinstance(self.behind, Path):
            return _file(self.behind / urlsplit(request.path).path.lstrip("/"), request.headers.get("Range"))
        # The Host header stays as it is, because the signature covers it.
        url = URL(self.behind + request.path, encoded=True)
        options = {"headers": _passed_on(request.headers), "data": sent or None, "skip_auto_headers": ["Content-Type"]}
        async with self._client.request(request.method, url, **options) as answer:
            return answer.status, _passed_on(answer.headers), await answer.read()


def _file(path, wanted):
    if not path.is_file():
        return 404, {}, b""
    if wanted is None:
        return 200, {}, path.read_bytes()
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
