"""Stores that speak S3 in their own way, played by a proxy before a real S3 server, and what any store may answer."""

import pytest

from tests.fault_proxy import FaultProxy
from tests.helpers import convert
from tests.storage.reading import PATIENT
from ttsstream import Storage, StorageError
from ttsstream.storage import retries
from ttsstream.storage.backends import s3 as s3_backend
from ttsstream.storage.store import Store


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


def checksums(request):
    names = [name.lower() for name in request.headers]
    return [name for name in names if name in ("content-md5", "x-amz-trailer") or name.startswith("x-amz-checksum-")]


def test_a_store_that_takes_one_checksum_gets_the_md5_alone(s3, seaweed, certificate, few_clips, monkeypatch):
    """As Cloudflare R2. Over TLS, botocore's own sum would follow the body."""
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate.path))
    with FaultProxy(seaweed.endpoint, certificate) as r2:
        monkeypatch.setenv("AWS_ENDPOINT_URL", r2.endpoint)
        r2.choose = lambda request: refusal(400, "InvalidRequest") if len(checksums(request)) > 1 else None

        convert(few_clips, out=f"{s3}/r2")

    assert {tuple(checksums(request)) for request in r2.requests if request.method == "PUT"} == {("content-md5",)}


@pytest.mark.slow
def test_each_part_of_a_huge_file_has_its_md5(s3, proxy, monkeypatch, tmp_path):
    monkeypatch.setattr(s3_backend, "LARGEST_PUT", 2**20)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(101 * 2**20)  # s3fs makes parts of 50 MiB

    Store(f"{s3}/huge").write("file", tmp_path / "huge")

    parts = [request for request in proxy.requests if "partNumber=" in request.path]
    assert len(parts) >= 3 and all(checksums(request) == ["content-md5"] for request in parts)


def test_a_web_server_is_refused_as_the_output_before_any_work(web, few_clips):
    said = convert(few_clips, out=f"{web.endpoint}/new", code=2).stderr

    assert f"{web.endpoint}/new can only be read" in said and "folder or the bucket" in said
    assert web.requests == []


def test_a_whole_file_gets_the_time_that_its_size_needs(web, copied, retry_clock, monkeypatch):
    def read_late(name):
        """Read a file whose answer has not come when the time for a file of no size is over."""

        def run_out(futures, seconds, until):
            monkeypatch.setattr(retries, "wait", retry_clock.wait)
            retry_clock.advance(seconds)
            return set(), set(futures)

        monkeypatch.setattr(retries, "wait", run_out)
        return store.read(name)

    (copied / "checkpoint").write_bytes(content := bytes(10**7))
    (copied / "small").write_bytes(bytes(300))
    store = Store(web.endpoint, Storage(timeout_seconds=30, retry_seconds=0))

    assert read_late("checkpoint") == content
    web.choose = lambda request: "stall" if request.method == "GET" else None
    with pytest.raises(StorageError, match="no whole answer came in 60 s"):
        read_late("small")


def test_an_empty_file_is_read_as_empty(s3):
    store = Store(f"{s3}/empty", Storage(**PATIENT))
    store.write("log", b"")

    assert store.read("log") == store.read("log", 0, 10) == b""
