"""The directory buckets of S3 Express One Zone, on a mock."""

import shutil
import time
from random import Random

import pytest
from botocore.credentials import RefreshableCredentials

from tests.fault_proxy import FaultProxy
from tests.helpers import assert_same_batches, convert, files, run
from tests.storage.express import BUCKET, DirectoryBucket
from tests.storage.reading import by_curl, dataset
from ttsstream import Storage
from ttsstream.errors import DeniedError
from ttsstream.storage.backends import s3 as s3_backend
from ttsstream.storage.retries import Attempts
from ttsstream.storage.store import Store

URL = f"s3://{BUCKET}"


@pytest.fixture
def bucket(tmp_path):
    return DirectoryBucket(tmp_path / "bucket")


@pytest.fixture
def server(bucket, monkeypatch):
    with FaultProxy(bucket) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


def damage_first_put(server):
    faults = iter(["flip"])
    server.choose = lambda request: next(faults, None) if request.method == "PUT" else None


def test_a_directory_bucket_gets_the_same_versions_as_a_folder(server, bucket, few_clips, tmp_path):
    for out in (f"{URL}/corpus", tmp_path / "folder"):
        convert(few_clips, out=out, flags="--shard-size 30KB")
        convert(few_clips, out=out, flags="--overwrite --shard-size 30KB --set audio.codec=flac")
        run("ttsstream", "prune", out, "--keep", 1)

    stored, expected = files(bucket.folder / "corpus"), files(tmp_path / "folder")
    assert stored.keys() == expected.keys()
    assert stored["manifest.json"] == expected["manifest.json"]
    assert "6 samples" in run("ttsstream", "verify", f"{URL}/corpus").stdout


def test_a_write_that_is_damaged_on_its_way_is_refused_and_sent_again(server, bucket):
    damage_first_put(server)

    Store(URL).write("file", b"some bytes")

    assert bucket.errors == ["BadDigest"]
    assert files(bucket.folder) == {"file": b"some bytes"}


@pytest.mark.slow
def test_each_part_of_a_huge_file_is_checked_too(server, bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(s3_backend, "LARGEST_PUT", 2**20)
    content = Random(0).randbytes(101 * 2**20)  # s3fs makes parts of 50 MiB
    (tmp_path / "huge").write_bytes(content)
    damage_first_put(server)

    Store(URL).write("file", tmp_path / "huge")

    assert any("partNumber=3" in request.path for request in server.requests)
    assert bucket.errors == ["BadDigest"]
    assert files(bucket.folder) == {"file": content}


def test_batches_come_through_the_sessions_links(server, bucket, corpus, clean):
    shutil.copytree(corpus.url, bucket.folder)

    assert_same_batches(list(dataset(URL)), clean)
    assert by_curl(server)


def test_no_link_outlives_its_session(server, bucket, clock, monkeypatch):
    def seconds_left(credentials):
        return session_ends.setdefault(credentials._expiry_time, time.monotonic() + 300) - time.monotonic()

    session_ends = {}
    monkeypatch.setattr(RefreshableCredentials, "_seconds_remaining", seconds_left)  # by the clock that is moved
    store = Store(URL)
    store.write("shard", b"some bytes")

    for clock[0] in range(200, 1000, 20):
        assert store.read_samples("shard", 0, 4, bool, Attempts(store.storage), "") == b"some"
    assert bucket.errors == []
    assert len(session_ends) > 2


def test_a_refused_session_names_the_right_that_it_takes(server):
    server.choose = lambda request: "denied"

    with pytest.raises(DeniedError, match="s3express:CreateSession"):
        Store(URL, Storage(retry_seconds=0)).write("file", b"some")
