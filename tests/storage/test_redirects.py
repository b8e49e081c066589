"""Credentials follow a redirect within their origin and no further, through libcurl and through aiohttp."""

import pytest
from aiohttp import BasicAuth

from tests.fault_proxy import FaultProxy
from tests.storage.reading import assert_starts_right, by_curl, dataset
from ttsstream import Storage, StorageError
from ttsstream.storage.backends.links import SignedUrl
from ttsstream.storage.store import Store

HEADERS = {"X-Api-Key": "sesame", "Authorization": "Bearer sesame", "Cookie": "session=sesame"}
USUAL = {"Host", "User-Agent", "Accept", "Accept-Encoding", "Range"}


def redirect_to(target):
    return lambda request: (302, {"Location": target + request.path}, b"Moved" * 10**4)


def header_names(server):
    return {name for request in server.requests for name in request.headers}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("way", ["headers", "the session's headers", "auth", "cookies", "the URL"])
def test_no_credential_reaches_another_port(web, copied, clean, way):
    options = {
        "headers": {"headers": HEADERS},
        "the session's headers": {"client_kwargs": {"headers": HEADERS}},
        "auth": {"client_kwargs": {"auth": BasicAuth("ann", "sesame")}},
        "cookies": {"client_kwargs": {"cookies": {"session": "sesame"}}},
    }.get(way, {})
    url = web.endpoint.replace("//", "//ann:sesame@") if way == "the URL" else web.endpoint
    with FaultProxy(copied) as other:
        web.choose = redirect_to(other.endpoint)

        assert_starts_right(url, clean, options=options)

    assert by_curl(other) == (way in ("headers", "the URL"))
    assert all(request.headers.keys() - USUAL for request in web.requests)
    assert header_names(other) <= USUAL


def test_no_header_reaches_another_name_of_the_host(web, clean):
    def redirect(request):
        if request.headers["Host"].startswith("127."):
            return redirect_to(web.endpoint.replace("127.0.0.1", "localhost"))(request)
        return "denied" if "X-Api-Key" in request.headers else None

    web.choose = redirect

    assert_starts_right(web.endpoint, clean, options={"headers": HEADERS})
    assert web.faults.keys() == {"302"}


@pytest.mark.parametrize(("target", "keeps"), [("https://host:443/b", True), ("http://host:443/b", False)])
def test_the_scheme_is_part_of_the_origin_and_a_default_port_may_be_written_out(target, keeps):
    assert bool(SignedUrl("https://host/a", HEADERS)._follow(target).headers) == keeps


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_redirect_within_the_origin_keeps_the_headers_and_the_password(web, clean, is_absolute):
    def redirect(request):
        if not request.path.startswith("/copy/"):
            return redirect_to(f"{web.endpoint}/copy" if is_absolute else "/copy")(request)
        return None if {"X-Api-Key", "Authorization"} <= set(request.headers) else "denied"

    web.behind, web.choose = web.behind.parent, redirect

    assert_starts_right(web.endpoint.replace("//", "//ann:sesame@"), clean, options={"headers": {"X-Api-Key": "k"}})
    assert by_curl(web)
    assert web.faults.keys() == {"302"}


def test_a_chained_url_keeps_its_headers_at_home_too(web, copied, tmp_path):
    options = {"http": {"headers": HEADERS}, "simplecache": {"cache_storage": str(tmp_path / "kept")}}
    with FaultProxy(copied) as other:
        web.choose = redirect_to(other.endpoint)

        data = Store(f"simplecache::{web.endpoint}", Storage(options=options)).read("manifest.json")

    assert data == (copied / "manifest.json").read_bytes()
    assert "X-Api-Key" in header_names(web)
    assert header_names(other) <= USUAL


def test_a_circle_of_redirects_is_an_error(web):
    data = dataset(web.endpoint, read_ahead_bytes=0, connections=1)
    web.choose = redirect_to("")

    with pytest.raises(StorageError, match=r"Cannot read \S+/shards/"):
        next(iter(data))
