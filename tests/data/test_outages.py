"""A store that fails for a while, or for good, is never taken for damage. Here the index lies elsewhere."""

import shutil

import pytest

import ttsstream_shard
from tests.fault_proxy import FaultProxy
from tests.helpers import convert, derived_columns, run, valid_keys
from ttsstream import DataError, Storage, StorageError, TTSDataset

LONG = 60  # requests; far more than it takes to believe a wrong answer


@pytest.fixture
def tars(emilia):
    with FaultProxy(emilia.tars) as server:
        yield server


def fail_for(server, requests, fault):
    end = len(server.requests) + requests
    server.choose = lambda _: fault if len(server.requests) < end else None


def mirrored(emilia, place, **settings):
    return Storage(mirrors={str(emilia.tars): place}, **{"connections": 1, "retry_seconds": 5} | settings)


@pytest.mark.parametrize("fault", ["not_found", "error_page"])
def test_an_outage_of_the_tars_is_waited_out(emilia, tars, retry_clock, fault):
    data = TTSDataset(emilia.url, batch_size=6, on_error="skip", storage=mirrored(emilia, tars.endpoint))
    fail_for(tars, LONG, fault)

    assert sorted(valid_keys(data)) == sorted(emilia.documents)
    assert tars.faults[fault] == LONG


@pytest.mark.parametrize("fault", ["not_found", "error_page", "short", "flip"])
def test_tars_that_stay_down_end_the_epoch_and_nothing_is_skipped(emilia, tars, retry_clock, caplog, fault):
    storage = mirrored(emilia, tars.endpoint, retry_seconds=0.3, read_ahead_bytes=0)
    data = TTSDataset(emilia.url, batch_size=6, on_error="skip", storage=storage)
    tars.choose = lambda _: fault

    with pytest.raises(StorageError, match=r"tries.*the store is down.*mirrors"):
        next(iter(data))
    assert "skipped" not in caplog.text


def test_an_empty_mount_point_is_an_outage_in_a_mix_too(emilia, corpus, tmp_path, caplog):
    storage = mirrored(emilia, tmp_path, retry_seconds=0.3)
    data = TTSDataset([corpus.url, emilia.url], batch_size=6, on_error="skip", storage=storage)

    with pytest.raises(StorageError, match="the store is down"):
        list(data)
    assert "skipped" not in caplog.text


def test_damage_in_a_lone_tar_is_still_damage(emilia, retry_clock, tmp_path):
    tar = shutil.copy(emilia.tars / "EN-B000000.tar", tmp_path / "only.tar")
    convert(tar, out=tmp_path / "index", flags="--in-place --set f0.track=false --set f0.scale=none")
    tar.write_bytes(tar.read_bytes()[:3000] + b"damage" + tar.read_bytes()[3006:])
    options = {"batch_size": 4, "overrides": {"batch.fields": ["audio"]}, "storage": Storage(retry_seconds=5)}

    with pytest.raises(DataError, match="the tar has changed"):
        list(TTSDataset(tmp_path / "index", **options))
    assert len(valid_keys(TTSDataset(tmp_path / "index", on_error="skip", **options))) == 11


@pytest.mark.slow
def test_verify_and_derive_wait_for_the_tars(emilia, tars, retry_clock, tmp_path, monkeypatch):
    monkeypatch.setenv("TTSSTREAM_MIRRORS", f"{emilia.tars}={tars.endpoint}")
    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "5")
    url = shutil.copytree(emilia.url, tmp_path / "index")

    fail_for(tars, LONG, "not_found")
    assert "Nothing is damaged" in run("ttsstream", "verify", url, "--workers", 1).stdout

    fail_for(tars, LONG, "not_found")
    ttsstream_shard.derive(url, {"peak": lambda utterance: abs(utterance.audio).max()}, storage=Storage(connections=1))
    assert derived_columns(url)["peak"]["utterances"] == len(emilia.documents)


def test_verify_calls_no_table_missing_in_an_outage(web, retry_clock, monkeypatch):
    def go_down_at_the_catalog(request):
        if "catalog" in request.path:
            fail_for(web, 10, "not_found")
            return "not_found"
        return None

    monkeypatch.setenv("TTSSTREAM_RETRY_SECONDS", "5")
    web.choose = go_down_at_the_catalog

    assert "Nothing is damaged" in run("ttsstream", "verify", web.endpoint).stdout
    assert web.faults["not_found"] == 10


def test_a_history_that_cannot_be_listed_for_an_outage_is_not_passed_over(s3, proxy, few_clips):
    convert(few_clips, out=(url := f"{s3}/unlisted"))
    proxy.choose = lambda request: "error" if "list-type" in request.path else None

    with pytest.raises(StorageError, match=r"Cannot list \S+/history"):
        TTSDataset(url, batch_size=1, storage=Storage(retry_seconds=0.2))
