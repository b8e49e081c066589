"""A web server that takes ranges."""

from typing import Any

from ttsstream.storage.backends.client import UNCACHED
from ttsstream.storage.backends.links import Link, proxy_for
from ttsstream.storage.backends.redirects import confine_credentials
from ttsstream.storage.backends.signed import CannotSignError, Signed
from ttsstream.storage.failures import RangeIgnoredError
from ttsstream.storage.retries import Attempts


class Web(Signed):
    can_publish = False

    def sign(self, path: str, attempts: Attempts) -> Link:
        """The URL and the headers are all the signature that there is."""
        file_system = self.file_system
        request = file_system.kwargs
        if others := (request.keys() - {"headers", "proxy"}) | (
            self.storage.options.keys() & {"client_kwargs", "get_client"}
        ):
            raise CannotSignError(f"Storage.options has {min(others)}")
        proxy = request["proxy"] and str(request["proxy"])
        return Link(str(file_system.encode_url(path)), dict(request.get("headers") or {}), proxy)

    def options(self) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        options, timeout = super().options(), self.storage.timeout_seconds
        client = {
            "timeout": ClientTimeout(sock_connect=timeout, sock_read=timeout),
            "headers": {"Accept-Encoding": "identity"},  # a range of a compressed answer is of no use
            "raise_for_status": _refuse_whole_file,
        }
        options["client_kwargs"] = confine_credentials(client | options.get("client_kwargs", {}), self.url)
        proxy = options["client_kwargs"].get("proxy") or proxy_for(self.url)  # aiohttp ignores the variables
        return {"proxy": proxy} | options | UNCACHED

    def path_of(self, name: str) -> str:
        folder, mark, query = self.root.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{query}"


async def _refuse_whole_file(response: Any) -> None:
    """Notice it from the headers, before each connection has loaded a shard into memory."""
    first, _, last = response.request_info.headers.get("Range", "").removeprefix("bytes=").partition("-")
    if response.status == 200 and first and last and (response.content_length or 0) > int(last) + 1 - int(first):
        response.close()
        raise RangeIgnoredError
