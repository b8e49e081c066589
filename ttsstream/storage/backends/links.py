"""Reads byte ranges from a signed URL, or link for short. It is a credential, so no error here ever quotes one."""

import io
import math
import mmap
import os
import re
import ssl
import string
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from http.client import responses
from typing import Any
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import pycurl

from ttsstream.storage.backends.redirects import origin_of
from ttsstream.storage.backends.transfers import get_transfers
from ttsstream.storage.failures import RangeIgnoredError
from ttsstream.utils import pool

REDIRECTS = (301, 302, 303, 307, 308)
RECEIVE_BYTES = 2**19  # at a time; libcurl's own 16 KiB take a system call each
# Waiting does not cure these.
UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)
UNUSABLE = (pycurl.E_UNSUPPORTED_PROTOCOL, pycurl.E_URL_MALFORMAT)


class RefusedError(Exception):
    """The server's answer, without its text, which may repeat the request."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(responses.get(status, "The request failed"))
        self.status, self.headers, self.error_code = status, headers, _element("Code", body)
        self.region = headers.get("x-amz-bucket-region") or _element("Region", body)


def _pythons_certificates() -> str | None:
    paths = ssl.get_default_verify_paths()  # SSL_CERT_FILE and SSL_CERT_DIR, or the system's
    return paths.cafile or paths.capath


@dataclass(frozen=True, repr=False)
class SignedUrl:
    """All that it takes to read one file over HTTP."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    proxy: str | None = None
    trusted: str | None = field(default_factory=_pythons_certificates)  # a file or a folder of certificates

    def read(self, start: int, end: int, timeout: float) -> "Future[memoryview | SignedUrl]":
        """Ask for those bytes. The request fails if the server stays silent for `timeout` seconds.

        A redirect gives the link to ask next. If libcurl followed it, custom headers would go to any other host.
        """
        buffer = pool.take(end - start)
        return self._get(start, end, timeout, buffer, lambda: pool.lend(buffer, buffer.tell()).data)

    def download(self, start: int, end: int | None, timeout: float) -> "Future[memoryview | SignedUrl]":
        """Do as `read`, into memory that grows and is not kept. Without an `end`, ask for the rest of the file."""
        buffer = io.BytesIO()
        return self._get(start, end, timeout, buffer, lambda: memoryview(buffer.getvalue()))

    def redirect(self, timeout: float) -> Future[tuple[str | None, dict[str, str]]]:
        """Ask where the server sends its readers, if anywhere, and with which headers."""
        request, lines = self._request(timeout), list[bytes]()
        request.setopt(pycurl.NOBODY, True)
        request.setopt(pycurl.HEADERFUNCTION, lines.append)

        def outcome(number: int, message: str) -> Any:
            _check(number, message)
            if (status := request.getinfo(pycurl.RESPONSE_CODE)) >= 400:
                raise RefusedError(status, _parse_headers(lines), b"")
            return request.getinfo(pycurl.REDIRECT_URL), _parse_headers(lines)

        return get_transfers().start(request, outcome)

    def _get(
        self,
        start: int,
        end: int | None,
        timeout: float,
        buffer: mmap.mmap | io.BytesIO,
        received: Callable[[], memoryview],
    ) -> "Future[memoryview | SignedUrl]":
        request, lines = self._request(timeout), list[bytes]()
        if end is None:
            request.setopt(pycurl.RANGE, f"{start}-")
        else:
            request.setopt(pycurl.RANGE, f"{start}-{end - 1}")
            request.setopt(pycurl.MAXFILESIZE_LARGE, pool.size_for(end - start))
        request.setopt(pycurl.WRITEFUNCTION, buffer.write)
        request.setopt(pycurl.HEADERFUNCTION, lines.append)

        def outcome(number: int, message: str) -> memoryview | SignedUrl:
            status, data = request.getinfo(pycurl.RESPONSE_CODE), received().toreadonly()
            if status in REDIRECTS and (location := _parse_headers(lines).get("location")):
                return self._follow(location)
            if status >= 400 or (status >= 300 and not number):
                raise RefusedError(status, _parse_headers(lines), bytes(data))
            _check(number, message)
            return data

        return get_transfers().start(request, outcome)

    def _follow(self, location: str) -> "SignedUrl":
        """Return the link that a redirect leads to. It keeps the headers and the password only at the same origin."""
        target = urljoin(self.url, quote(location, safe=string.punctuation, encoding="latin-1"))
        if origin_of(target) != origin_of(self.url):
            return replace(self, url=target, headers={})
        return replace(self, url=urlsplit(target)._replace(netloc=urlsplit(self.url).netloc).geturl())

    def _request(self, timeout: float) -> pycurl.Curl:
        request = pycurl.Curl()
        option: Callable[[int, Any], None] = request.setopt
        option(pycurl.URL, self.url)
        option(pycurl.HTTPHEADER, [f"{name}: {value}".encode() for name, value in self.headers.items()])
        option(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
        option(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)  # HTTP/2 would put all requests on one connection
        option(pycurl.PROXY, self.proxy or "")
        option(pycurl.NOPROXY, "")
        option(pycurl.NOSIGNAL, True)
        option(pycurl.TCP_KEEPALIVE, True)
        option(pycurl.BUFFERSIZE, RECEIVE_BYTES)
        option(pycurl.CONNECTTIMEOUT_MS, math.ceil(timeout * 1000))
        option(pycurl.LOW_SPEED_LIMIT, 1)
        option(pycurl.LOW_SPEED_TIME, math.ceil(timeout))
        if self.trusted:
            # Never both: with a folder, libcurl would parse the file anew for each connection.
            is_folder = os.path.isdir(self.trusted)
            option(pycurl.CAINFO, None if is_folder else os.fsencode(self.trusted))
            option(pycurl.CAPATH, os.fsencode(self.trusted) if is_folder else None)
        return request


def proxy_for(url: str) -> str | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose, as Python's own clients read them."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _check(number: int, message: str) -> None:
    if number == pycurl.E_FILESIZE_EXCEEDED:
        raise RangeIgnoredError
    if number:
        raise (ValueError if number in UNTRUSTED + UNUSABLE else ConnectionError)(message)


def _parse_headers(lines: list[bytes]) -> dict[str, str]:
    fields = (line.decode("latin-1").partition(":") for line in lines)
    return {key.lower(): value.strip() for key, _, value in fields}


def _element(name: str, body: bytes) -> str:
    found = re.search(rf"<{name}>([\w.-]{{1,64}})</", body.decode("latin-1"))
    return found[1] if found else ""
