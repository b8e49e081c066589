"""A web server that takes ranges."""

import asyncio
from http import HTTPStatus
from typing import Any

from ttsstream.storage.backends.backend import UNCACHED, Details
from ttsstream.storage.backends.links import SignedUrl, proxy_for
from ttsstream.storage.backends.redirects import confine_credentials
from ttsstream.storage.backends.signed import CannotSignError, Signed
from ttsstream.storage.failures import RangeIgnoredError
from ttsstream.storage.retries import Attempts

NO_SUCH_NAME = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_URI_TOO_LONG)  # a list may hold anything in place of a path


class Web(Signed):
    can_publish = False

    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        """Return the file's URL with the user's headers, since a web server needs no signature."""
        file_system = self.file_system
        request = file_system.kwargs
        client_options = self.storage.options.keys() & {"client_kwargs", "get_client"}
        if others := client_options | (request.keys() - {"headers", "proxy"}):
            raise CannotSignError(f"Storage.options has {min(others)}")
        proxy = request["proxy"] and str(request["proxy"])
        return SignedUrl(str(file_system.encode_url(path)), dict(request.get("headers") or {}), proxy)

    def details(self, name: str, attempts: Attempts) -> Details:
        """Describe a file. fsspec's own `info` would report every failure as a missing file."""
        file_system, url = self.file_system, self.path_of(name)
        return attempts.answer_to(
            lambda: asyncio.run_coroutine_threadsafe(_ask_for_details(file_system, url), file_system.loop), 0
        )

    def listing(self, folder: str, attempts: Attempts) -> dict[str, Details]:
        """Return what the folder's index page links to, without sizes. Only some servers have such pages."""
        url = self.path_of(folder).rstrip("/") + "/"
        links = self.call(attempts, 0, "ls", url, detail=True)
        entries = {link["name"].removeprefix(url).rstrip("/"): link for link in links}
        return {name: link for name, link in entries.items() if name and "/" not in name}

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


async def _ask_for_details(file_system: Any, url: str) -> Details:
    session, address = await file_system.set_session(), file_system.encode_url(url)
    options = {"allow_redirects": True} | file_system.kwargs
    async with session.head(address, **options) as response:
        if response.status == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError
        size = _size_in(response) if response.ok else None
    if not size:  # not every server answers HEAD in full, and a signed URL is valid only for GET
        async with session.get(address, **options) as response:
            if response.status in NO_SUCH_NAME:
                raise FileNotFoundError
            response.raise_for_status()
            if (size := _size_in(response)) is None:
                size = sum([len(chunk) async for chunk in response.content.iter_any()])
    details = {"type": "file", "size": size, "mimetype": response.content_type}
    return details | {"ETag": response.headers.get("ETag"), "LastModified": response.headers.get("Last-Modified")}


def _size_in(response: Any) -> int | None:
    is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
    return None if is_compressed else response.content_length


async def _refuse_whole_file(response: Any) -> None:
    """Notice it from the headers, before each connection has loaded a shard into memory."""
    first, _, last = response.request_info.headers.get("Range", "").removeprefix("bytes=").partition("-")
    if response.status == 200 and first and last and (response.content_length or 0) > int(last) + 1 - int(first):
        response.close()
        raise RangeIgnoredError
