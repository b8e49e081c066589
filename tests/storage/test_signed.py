"""Samples that come from signed links, mostly of a real S3 server, which checks each signature."""

import gc
import json
import logging
import os
import pickle
import resource
import subprocess
import sys
import traceback
from collections import defaultdict
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest

from tests import s3_server
from tests.fault_proxy import FaultProxy, on_shards, tunnel
from tests.helpers import assert_same_batches, run
from tests.storage.reading import assert_starts_right, by_curl, dataset
from ttsstream import Storage, StorageError, TTSLoader
from ttsstream.data.open import open_snapshot
from ttsstream.format.records import places_of
from ttsstream.storage.backends.s3 import S3
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.storage.retries import Attempts
from ttsstream.storage.store import Store


def places_in(records):
    return places_of(np.atleast_1d(records))[:, 0].tolist()


def query(request, name):
    return parse_qs(urlsplit(request.path).query)[name][0]


@pytest.fixture
def secure(seaweed, s3, certificate, monkeypatch):
    """The S3 server behind TLS, with a certificate that nobody trusts yet."""
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with FaultProxy(seaweed.endpoint, certificate) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


def test_each_shard_is_signed_once_and_read_over_kept_connections(url, proxy, clean):
    data, links = dataset(url, connections=1, hedge_share=0), defaultdict(set)

    with patch.object(S3, "sign", autospec=True, side_effect=S3.sign) as sign:
        assert_same_batches(list(data), clean)

    for request in proxy.shard_requests:
        links[urlsplit(request.path).path].add(query(request, "X-Amz-Signature"))
    assert {len(signatures) for signatures in links.values()} == {1}
    assert sign.call_count == len(links)
    assert len({request.connection for request in proxy.shard_requests}) < len(proxy.shard_requests) / 10


def test_a_link_is_renewed_before_it_or_its_credentials_expire(url, proxy, clean, clock, monkeypatch, tmp_path):
    def issue(key):
        expiry = datetime.now(timezone.utc) + timedelta(minutes=5)
        keys = {"AccessKeyId": key, "SecretAccessKey": s3_server.SECRET}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1, "Expiration": expiry.isoformat(), **keys}))

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys'}\n")
    issue(s3_server.KEY)
    # No hedges: when one is cancelled, SeaweedFS may fail the other requests in flight, and those would be retried.
    loader = TTSLoader(dataset(url, hedge_share=0))
    assert_same_batches(list(loader), clean)
    issue(s3_server.SECOND_KEY)
    proxy.requests.clear()

    clock[0] = 4.5 * 60
    list(loader)

    assert {query(request, "X-Amz-Credential").split("/")[0] for request in proxy.requests} == {s3_server.SECOND_KEY}
    assert int(query(proxy.requests[0], "X-Amz-Expires")) > clock[0] and loader.stats()["retries"] == 0


@pytest.mark.parametrize(
    "refusal",
    [
        (301, {"x-amz-bucket-region": "eu-north-1"}, b"<Error><Code>PermanentRedirect</Code></Error>"),
        (400, {}, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-north-1</Region></Error>"),
    ],
)
def test_links_follow_a_bucket_to_its_region(url, proxy, clean, refusal):
    def refuse_other_regions(request):
        return None if "/eu-north-1/" in unquote(request.path) + request.headers.get("Authorization", "") else refusal

    proxy.choose = refuse_other_regions

    assert_starts_right(url, clean, 4, connections=2)
    assert all(request.is_signed_link and not request.fault for request in proxy.shard_requests[-10:])


def test_a_store_that_refuses_links_is_read_through_fsspec_and_asked_again_later(url, proxy, clean, clock):
    loader = TTSLoader(dataset(url, connections=1, read_ahead_bytes=0))
    proxy.choose = lambda request: "denied" if request.is_signed_link else None

    assert_same_batches(list(loader), clean)
    assert 3 <= proxy.faults["denied"] < 10
    proxy.choose, clock[0] = lambda request: None, 300
    proxy.requests.clear()
    next(iter(loader))
    assert by_curl(proxy)


def test_an_anonymous_bucket_gets_no_credentials(web, clean):
    web.behind = web.behind.parent  # whose folders pass for buckets

    assert_starts_right("s3://copy", clean, options={"anon": True, "endpoint_url": web.endpoint})
    assert by_curl(web) and not any("X-Amz" in each.path or "Authorization" in each.headers for each in web.requests)


def test_a_bucket_whose_requester_pays_is_told_so(url, proxy, clean):
    proxy.choose = lambda request: None if request.headers.get("x-amz-request-payer") == "requester" else "denied"

    assert_starts_right(url, clean, options={"requester_pays": True})
    assert by_curl(proxy) and not proxy.faults


@pytest.mark.parametrize("way", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "profile", "options"])
def test_a_buckets_own_authority_is_trusted_however_it_is_named(
    url, secure, clean, certificate, monkeypatch, tmp_path, way
):
    if way == "profile":
        (tmp_path / "config").write_text(f"[default]\nca_bundle = {certificate.path}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    elif way != "options":
        monkeypatch.setenv(way, str(certificate.path))

    assert_starts_right(
        url, clean, options={"client_kwargs": {"verify": str(certificate.path)}} if way == "options" else {}
    )
    assert by_curl(secure)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_no_sample_comes_from_a_server_that_is_not_trusted_or_has_another_name(
    web, copied, certificate, monkeypatch, host
):
    if host == "localhost":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
    with FaultProxy(copied, certificate) as other:
        target = other.endpoint.replace("127.0.0.1", host)
        web.choose = lambda request: (
            (307, {"Location": target + request.path}, b"") if "shards" in request.path else None
        )

        with pytest.raises(StorageError, match=r"Cannot read \S+/shards/\S+: .*CERTIFICATE_VERIFY_FAILED"):
            next(iter(dataset(web.endpoint)))
        assert other.requests == []


@pytest.mark.parametrize("way", ["HTTPS_PROXY", "options", "NO_PROXY"])
def test_links_take_the_proxy_that_the_client_takes(url, secure, clean, certificate, monkeypatch, way):
    pytest.importorskip("aiobotocore", "3")  # behind a proxy, 2 ignores AWS_CA_BUNDLE
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate.path))
    with tunnel() as (address, targets):
        monkeypatch.setenv("HTTPS_PROXY", "" if way == "options" else address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if way == "NO_PROXY" else "")
        options = {"config_kwargs": {"proxies": {"https": address}}} if way == "options" else {}

        assert_starts_right(url, clean, options=options, connections=1)

    assert by_curl(secure)
    assert not targets if way == "NO_PROXY" else len(targets) >= len({each.connection for each in secure.requests})


def test_a_web_server_is_reached_through_https_proxy(copied, certificate):
    """In a process of its own, because aiohttp reads SSL_CERT_FILE once."""
    with FaultProxy(copied, certificate) as server, tunnel() as (address, targets):
        variables = {"HTTPS_PROXY": address, "NO_PROXY": "", "SSL_CERT_FILE": str(certificate.path)}

        run("ttsstream", "verify", server.endpoint, env=os.environ | variables)

    assert by_curl(server) and len(targets) >= len({request.connection for request in server.requests}) > 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"client_kwargs": {"verify": False}}, "turns the check of certificates off"),
        ({"s3_additional_kwargs": {"ExpectedBucketOwner": "tests"}}, "has ExpectedBucketOwner"),
        ({"cookies": {"session": "sesame"}}, "has cookies"),
    ],
)
def test_an_option_that_no_link_can_carry_is_left_to_fsspec(web, options, reason):
    web.behind, on_s3 = web.behind.parent, "cookies" not in options
    place = ("s3://copy", options | {"endpoint_url": web.endpoint}) if on_s3 else (f"{web.endpoint}/copy", options)
    source = open_snapshot(Store(place[0], Storage(options=place[1])))

    [(_, (parts, _))] = read_ahead(source.files, [source.index()[:2]], places_in)

    assert all(isinstance(part, memoryview) for part in parts)
    assert not any("PycURL" in request.headers["User-Agent"] for request in web.requests)
    assert reason in source.store.backend.route().slow_because


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("fault", ["error", "denied", "reset", "stall", "echo"])
def test_a_link_reaches_no_message_log_state_or_pickle(url, proxy, caplog, retry_clock, fault):
    def echo(request):
        text = f"<Error><Code>InternalError</Code><Message>{request.path}</Message></Error>"
        return (500, {}, text.encode()) if request.is_signed_link else None

    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "aiohttp")  # the server's own log
    caplog.handler.setLevel(logging.DEBUG)
    timeout = 0.2 if fault == "stall" else 60
    loader = TTSLoader(dataset(url, timeout_seconds=timeout, read_ahead_bytes=0, connections=2))
    next(iter(loader))
    store = Store(url)
    store.read_samples(min(store.sizes("shards")), 0, 9, bool, Attempts(store.storage), "")
    proxy.choose = echo if fault == "echo" else on_shards(fault)
    retry_clock.after_pause = lambda: retry_clock.advance(60)  # so that the second try is the last

    with pytest.raises(StorageError) as caught:
        list(loader)

    causes = [caught.value, caught.value.__context__]
    frames = (traceback.TracebackException.from_exception(each, capture_locals=True) for each in causes if each)
    shown = "".join(line for each in frames for line in each.format())
    shown += f"{caplog.text} {loader.state_dict()} {pickle.dumps(store)} {vars(store.backend)}"
    signatures = {query(request, "X-Amz-Signature") for request in proxy.requests if request.is_signed_link}
    assert signatures and "botocore" in caplog.text and not [each for each in signatures if each in shown]


def test_bytes_that_are_still_held_are_never_written_over(web, copied, request):
    gc.disable()  # a buffer must not have to wait for it
    request.addfinalizer(gc.enable)
    source = open_snapshot(Store(web.endpoint, Storage(read_ahead_bytes=0)))
    index, held, places = source.index(), [], set()

    for number, (record, ([part], _)) in enumerate(read_ahead(source.files, index, places_in)):
        tail = np.frombuffer(part[100:], np.uint8)[50:]  # as a sample's audio is a view of a view
        places.add(tail.ctypes.data)
        held += [(record, tail)] * (number % 10 == 0)

    assert len(held) < len(places) < len(index) / 4
    for record, tail in held:
        shard = (copied / source.files[record["shard"]].name).read_bytes()
        assert tail.tobytes() == shard[record["offset"] + 150 : record["offset"] + record["size"]]


FORKS = """
import os, sys
from ttsstream.data.open import open_snapshot
from ttsstream.format.records import places_of
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.storage.store import Storage, Store

# No hedges: when one is cancelled, SeaweedFS may fail the other requests in flight, and here none is retried.
source = open_snapshot(Store(sys.argv[1], Storage(retry_seconds=0, hedge_share=0, read_ahead_bytes=10**6)))
index = source.index()

def read(rows):
    for _, (parts, _) in read_ahead(source.files, rows, lambda row: places_of(index[[row]])[:, 0].tolist()):
        assert isinstance(parts[0], memoryview)
        yield

for step, _ in enumerate(read(range(240))):
    if step % 60 == 1:
        if not os.fork():
            sys.exit(len(list(read(range(10)))))  # which frees all that Python can
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 10
"""


@pytest.mark.slow
def test_a_fork_in_the_midst_of_requests_harms_neither_side(url, secure, certificate):
    environment = os.environ | {"AWS_CA_BUNDLE": str(certificate.path)}

    done = subprocess.run(
        [sys.executable, "-c", FORKS, url], env=environment, capture_output=True, text=True, timeout=120
    )

    assert done.returncode == 0, done.stderr
    assert by_curl(secure)


def test_a_process_with_thousands_of_open_files_reads_too(copied, clean):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    try:
        with ExitStack() as stack:
            for _ in range(1100):
                stack.enter_context(open(os.devnull))
            server = stack.enter_context(FaultProxy(copied))

            assert_starts_right(server.endpoint, clean)
            assert by_curl(server)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
