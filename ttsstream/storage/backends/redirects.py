"""What may follow a redirect. Headers, cookies and passwords are for one origin: a scheme, a host and a port."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}
HARMLESS_HEADERS = ("Range", "Accept-Encoding")  # any other may be a credential


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS.get(parts.scheme)


def confine_credentials(client_kwargs: Mapping[str, Any], url: str) -> dict[str, Any]:
    """Return the arguments of an aiohttp session that sends credentials to the origin of `url`, and nowhere else.

    aiohttp itself takes custom headers and the session's `auth` to wherever it is redirected.
    """
    from aiohttp import ClientRequest
    from yarl import URL

    base: Any = client_kwargs.get("request_class", ClientRequest)

    class ConfinedRequest(base):  # type: ignore[misc]
        def __init__(self, method: str, target: URL, **options: Any) -> None:
            if origin_of(str(target)) != origin_of(str(URL(url))):  # both in aiohttp's spelling
                given = options.get("headers") or {}
                headers = {name: given[name] for name in HARMLESS_HEADERS if name in given}
                options |= {"headers": headers, "auth": None, "cookies": None}
            super().__init__(method, target, **options)

    return {**client_kwargs, "request_class": ConfinedRequest}
