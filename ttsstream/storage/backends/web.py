"""A web server that takes ranges."""

from typing import Any

from ttsstream.storage.backends.client import Client
from ttsstream.storage.failures import RangeIgnoredError


class Web(Client):
    def options(self) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        options, timeout = super().options(), self.storage.timeout_seconds
        client = {
            "timeout": ClientTimeout(sock_connect=timeout, sock_read=timeout),
            "headers": {"Accept-Encoding": "identity"},  # a range of a compressed answer is of no use
            "raise_for_status": _refuse_whole_file,
        }
        return options | {"client_kwargs": client | options.get("client_kwargs", {}), "skip_instance_cache": True}

    def path_of(self, name: str) -> str:
        folder, mark, query = self.root.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{query}"


async def _refuse_whole_file(response: Any) -> None:
    """Notice it from the headers, before each connection has loaded a shard into memory."""
    first, _, last = response.request_info.headers.get("Range", "").removeprefix("bytes=").partition("-")
    if response.status == 200 and first and last and (response.content_length or 0) > int(last) + 1 - int(first):
        response.close()
        raise RangeIgnoredError
