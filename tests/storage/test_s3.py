"""Against a real S3 server."""

import os

import fsspec
import pytest

from tests import s3_server
from tests.helpers import assert_same_batches, convert, files, run, shared
from ttsstream import Storage, StorageError, TTSDataset, TTSLoader


@pytest.fixture(scope="session")  # like the bucket, since a worker can come back to this module
def url(s3, corpus):
    convert(*corpus.sources, out=f"{s3}/corpus", flags="--val 0.1 --test 0.05 --shard-size 1MB")
    return f"{s3}/corpus"


def test_a_bucket_gets_the_same_bytes_as_a_folder(url, corpus):
    client = fsspec.filesystem("s3", skip_instance_cache=True)
    stored = client.cat(client.find(url))

    assert {path.split("/corpus/")[1]: data for path, data in stored.items()} == files(corpus.url)
    assert "already holds a dataset" in convert(*corpus.sources, out=url, code=2).stderr


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "workers",
    [{}, {"num_workers": 2, "multiprocessing_context": "fork"}, {"num_workers": 1, "multiprocessing_context": "spawn"}],
)
def test_batches_from_a_bucket_equal_those_from_a_folder(url, corpus, workers):
    loader = TTSLoader(TTSDataset(url, batch_size=16), timeout=60 if workers else 0, **workers)

    assert_same_batches(list(loader), list(TTSDataset(corpus.url, batch_size=16)))
    assert loader.stats()["utterances"] == loader.dataset.num_utterances


def test_real_clips_go_to_a_bucket_and_come_back(s3, ljspeech):
    convert(shared("speech/ljspeech/metadata.csv"), out=f"{s3}/lj")

    assert "utterances  32" in run("ttsstream", "info", f"{s3}/lj").stdout
    assert_same_batches(*(list(TTSDataset(url, batch_size=8)) for url in (f"{s3}/lj", ljspeech.url)))


def test_options_replace_the_environment_and_are_never_shown(url, monkeypatch):
    storage = Storage(options={"key": s3_server.KEY, "secret": s3_server.SECRET})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    loader = TTSLoader(TTSDataset(url, batch_size=4, storage=storage))

    assert len(next(iter(loader))["keys"]) == 4
    assert s3_server.SECRET not in f"{storage} {loader.state_dict()}"


def test_wrong_credentials_and_missing_datasets_name_the_url_and_the_cure(url, s3):
    denied = run("ttsstream", "info", url, code=1, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}).stderr

    assert url in denied and "AWS_SECRET_ACCESS_KEY" in denied
    for missing in (f"{s3}/nothing", "s3://no-bucket/corpus"):
        with pytest.raises(StorageError, match=f"There is no dataset at {missing}"):
            TTSDataset(missing, batch_size=4)
