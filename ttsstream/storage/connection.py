"""A process's own fsspec file system for a URL, set up so that each call is one request that can be cut short."""

import asyncio
import hashlib
import os
from base64 import b64encode
from pathlib import Path
from typing import Any

import fsspec
from fsspec.asyn import AsyncFileSystem

from ttsstream.storage.failures import Failure, RangeIgnoredError, classify
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import Storage

S3, HTTP = ("s3://", "s3a://"), ("http://", "https://")
FOLDER_CONNECTIONS, SERVER_CONNECTIONS = 8, 32  # 32 hide a latency of 50 ms from one busy core
LARGEST_PUT = 2**30
SLOWEST_RATE = 100_000  # bytes a second; a request that is slower has stalled

# By process and settings. They are kept, because a forked worker that collected one of its parent's would wait for
# an event loop that it does not have. fsspec's own cache is emptied by a fork, and misses a change of the variables.
_file_systems: dict[tuple[int, str], fsspec.AbstractFileSystem] = {}


class Connection:
    """It survives a fork and can be pickled: each process connects on its first call."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url, self._storage = url, storage
        self.is_local = fsspec.utils.get_protocol(url) in ("file", "local")
        self.width = int(storage.connections or (FOLDER_CONNECTIONS if self.is_local else SERVER_CONNECTIONS))
        file_system, root = self._connect()
        self._root, mark, query = root.partition("?") if url.startswith(HTTP) else (root, "", "")
        self._query = mark + query
        variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        self._token = fsspec.utils.tokenize(url, storage.options, self.width, storage.timeout_seconds, variables)
        _file_systems.setdefault((os.getpid(), self._token), file_system)

    def path_of(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}{self._query}"  # absolute, so a later chdir does no harm

    def upload(self, attempts: Attempts, path: str, content: bytes | Path, **options: Any) -> None:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        if self._url.startswith(S3) and size < LARGEST_PUT:
            # One PUT, because any one failed part would waste all the others. Some servers check no sum but MD5.
            content = content.read_bytes() if isinstance(content, Path) else content
            digest = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
            options |= {"chunksize": LARGEST_PUT, "ContentMD5": digest}
        if isinstance(content, Path):
            self.call(attempts, size, "put_file", str(content), path, **options)
        else:
            self.call(attempts, size, "pipe_file", path, content, **options)

    def call(self, attempts: Attempts, size: int, method: str, *arguments: Any, **options: Any) -> Any:
        """Call one of fsspec's methods, which moves about `size` bytes."""
        attempts.counts["requests"] += 1
        key = os.getpid(), self._token
        file_system = _file_systems.get(key) or _file_systems.setdefault(key, self._connect()[0])
        if not isinstance(file_system, AsyncFileSystem) or "::" in self._url:  # a chain may only look asynchronous
            return getattr(file_system, method)(*arguments, **options)
        # The sockets' time-outs miss a trickle. This limit grows with the wait, so that a slow link gets through.
        limit = 2 * (self._storage.timeout_seconds + attempts.failing_for) + min(size, LARGEST_PUT) / SLOWEST_RATE
        request = getattr(file_system, f"_{method}")(*arguments, **options)
        future = asyncio.run_coroutine_threadsafe(request, file_system.loop)
        try:
            attempts.wait_for(future, limit)
            if not future.done():
                raise TimeoutError(f"no whole answer came in {limit:.0f} s")
            return future.result()
        except Exception as error:
            if classify(error) is Failure.DENIED and _file_systems.get(key) is file_system:
                _file_systems.pop(key, None)  # connecting anew reads the credentials again
            raise
        finally:
            future.cancel()

    def _connect(self) -> tuple[fsspec.AbstractFileSystem, str]:
        options, timeout = dict(self._storage.options), self._storage.timeout_seconds
        if self._url.startswith(S3):
            config: dict[str, Any] = {
                "max_pool_connections": self.width,
                "connect_timeout": timeout,
                "read_timeout": timeout,
            }
            config |= {"retries": {"total_max_attempts": 1}, **options.get("config_kwargs", {})}
            options |= {"config_kwargs": config, "use_listings_cache": False, "skip_instance_cache": True}
        elif self._url.startswith(HTTP):
            from aiohttp import ClientTimeout

            client = {
                "timeout": ClientTimeout(sock_connect=timeout, sock_read=timeout),
                "headers": {"Accept-Encoding": "identity"},  # a range of a compressed answer is of no use
                "raise_for_status": _refuse_whole_file,
            }
            options |= {"client_kwargs": client | options.get("client_kwargs", {}), "skip_instance_cache": True}
        file_system, root = fsspec.core.url_to_fs(self._url, **options)
        if self._url.startswith(S3):
            file_system.retries = 1  # its tries would wrap botocore's, and overrun our deadline
        return file_system, root


async def _refuse_whole_file(response: Any) -> None:
    """Notice it from the headers, before each connection has loaded a shard into memory."""
    first, _, last = response.request_info.headers.get("Range", "").removeprefix("bytes=").partition("-")
    if response.status == 200 and first and last and (response.content_length or 0) > int(last) + 1 - int(first):
        response.close()
        raise RangeIgnoredError
