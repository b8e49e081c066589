"""Stores on which two writers could both win. Nothing is changed there unless the user says that there is one."""

import errno
import os

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import ttsstream_shard
from tests.fault_proxy import FaultProxy
from tests.helpers import convert, files, manifest, run
from tests.shard.corpora import QUICK, RATE, samples
from ttsstream import SettingsError, Storage, TTSDataset
from ttsstream.storage.store import Store

REFUSAL = "no conditional writes"


def rows(*numbers):
    return [{"id": f"c{n}", "audio": samples(n), "sample_rate": RATE, "text": "Ah."} for n in numbers]


@pytest.mark.parametrize("dialect", ["answers-501", "ignores-the-condition"])
def test_such_a_bucket_is_refused_before_any_upload_and_takes_a_single_writer(s3, seaweed, dialect):
    def choose(request):
        if "If-None-Match" not in request.headers:
            return None
        if dialect == "answers-501":
            return 501, {}, b"<Error><Code>NotImplemented</Code></Error>"
        bucket.rm_file(request.path.lstrip("/"))  # so that the condition always holds; it is signed, and has to stay
        return None

    url, bucket = f"{s3}/{dialect}", seaweed.client()
    with FaultProxy(seaweed.endpoint) as proxy:
        proxy.choose, options = choose, {"endpoint_url": proxy.endpoint}

        with pytest.raises(SettingsError, match=f"{REFUSAL}.*--single-writer"):
            ttsstream_shard.convert(rows(0), url, storage=Storage(options=options))
        written = {request.path for request in proxy.requests if request.method == "PUT"}
        assert [".probe." in path for path in written] == [True]
        assert not bucket.exists(written.pop().lstrip("/"))

        alone = Storage(options=options, single_writer=True)
        ttsstream_shard.convert(rows(0), url, storage=alone)
        ttsstream_shard.convert(rows(1), url, storage=alone, update=True)
        with pytest.raises(SettingsError, match=REFUSAL):
            ttsstream_shard.derive(url, {"one": lambda _: 1}, storage=Storage(options=options))

    assert TTSDataset(url, batch_size=1).catalog["key"].to_pylist() == ["c0", "c1"]


@pytest.fixture
def no_links(monkeypatch):
    """As on exFAT, and on many mounted buckets."""

    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)


def test_each_command_that_changes_a_dataset_needs_the_flag_there(few_clips, tmp_path, no_links):
    url = tmp_path / "out"
    convert(few_clips, out=url, flags=f"{QUICK} --part 0/1")
    assert REFUSAL in convert(out=url, flags="--finalize", code=2).stderr
    convert(out=url, flags="--finalize --single-writer")
    first = manifest(url)["version"]
    convert(few_clips, out=url, flags=f"{QUICK} --overwrite --set audio.codec=flac --single-writer")
    before = files(url)

    assert REFUSAL in convert(out=url, flags="--derive f0", code=2).stderr
    assert REFUSAL in run("ttsstream", "prune", url, first, code=2).stderr
    run("ttsstream", "prune", url, first, "--dry-run")
    assert files(url) == before

    run("ttsstream", "prune", url, first, "--single-writer")
    assert f"versions/{first}.json" not in files(url)


def test_the_variable_says_it_too_and_a_file_is_still_created_once(tmp_path, no_links, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_SINGLE_WRITER", "1")
    store = Store(tmp_path, Storage(retry_seconds=0))

    assert [store.create("history/once", content) for content in (b"first", b"second")] == [True, False]

    monkeypatch.setenv("TTSSTREAM_SINGLE_WRITER", "perhaps")
    with pytest.raises(SettingsError, match="TTSSTREAM_SINGLE_WRITER is 'perhaps'"):
        Storage()


def test_a_client_that_only_looks_before_it_writes_is_refused():
    """As fsspec's for SFTP. It would pass any trial by one writer."""

    class LooksFirst(MemoryFileSystem):
        pipe_file = fsspec.AbstractFileSystem.pipe_file

    fsspec.register_implementation("looksfirst", LooksFirst, clobber=True)

    with pytest.raises(SettingsError, match=REFUSAL):
        Store("looksfirst://data").check_writes_are_guarded("history")
