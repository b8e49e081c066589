"""Reading and writing through a proxy that fails, mostly before a real S3 server."""

import logging
import os
import threading
import traceback
from itertools import accumulate, islice

import pytest

from tests import s3_server
from tests.fault_proxy import PASSING_FAULTS, at_random, on_shards
from tests.helpers import assert_same_batches, convert, run
from tests.storage.reading import PATIENT, SHORT_TIMEOUT, dataset, in_turn, until
from ttsstream import SettingsError, Storage, StorageError, TTSLoader
from ttsstream.storage.store import Store


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_tenth_of_all_requests_failing_changes_no_batch(url, proxy, clean, retry_clock, fault):
    proxy.choose = at_random(0.1, [fault])

    assert_same_batches(list(dataset(url, **SHORT_TIMEOUT if fault == "stall" else {})), clean)
    assert sum(request.is_signed_link for request in proxy.requests if request.fault) >= 10


def test_all_faults_at_once_change_no_batch_in_workers(url, proxy, clean):
    proxy.choose = at_random(0.04)

    assert_same_batches(list(TTSLoader(dataset(url, **SHORT_TIMEOUT), num_workers=2)), clean)
    assert proxy.faults.keys() == set(PASSING_FAULTS)


@pytest.mark.parametrize("options", [{}, {"cookies": {"a": "b"}}], ids=["signed", "fsspec"])
def test_a_web_server_works_and_may_fail_too(web, clean, options):
    web.choose = at_random(0.04)

    assert_same_batches(list(dataset(web.endpoint, options=options, **SHORT_TIMEOUT)), clean)
    assert web.faults.keys() == set(PASSING_FAULTS)


def test_the_manifest_and_the_index_are_read_again_if_they_come_damaged(web, clean):
    web.choose = in_turn(*["flip", "short", None] * 3)

    assert len(dataset(web.endpoint)) == len(clean)
    files = [request.path.lstrip("/")[:5] for request in web.requests]
    assert files == ["manif"] * 3 + ["index"] * 3 + ["speak"] * 3


def test_an_answer_that_trickles_is_given_up(web, clean):
    data = dataset(web.endpoint, timeout_seconds=0.2, hedge_share=0)
    web.choose = in_turn("trickle")

    assert_same_batches(list(data), clean)


@pytest.mark.slow
def test_an_epoch_outlasts_a_restart_of_the_server(url, seaweed, proxy, clean):
    def restart_after_retries():
        until(lambda: len(proxy.requests) > asked + 3 * 8)  # more than the reads of the batches that are under way
        seaweed.start()

    batches = iter(loader := TTSLoader(dataset(url, retry_seconds=120, read_ahead_bytes=0)))
    taken = list(islice(batches, 5))

    seaweed.kill()
    asked, restart = len(proxy.requests), threading.Thread(target=restart_after_retries)
    restart.start()
    try:
        taken += batches
    finally:
        restart.join()
        seaweed.wait_until_it_takes_writes()

    assert_same_batches(taken, clean)
    assert loader.stats()["retries"] > 0


def test_an_outage_ends_at_the_deadline_with_a_warning_before(url, proxy, retry_clock, caplog):
    data = dataset(url, retry_seconds=3000, connections=1, read_ahead_bytes=0)
    proxy.choose = on_shards("throttle")

    with pytest.raises(StorageError, match=rf"{url}/shards/\S+ after \d+ tr(y|ies) .*503 SlowDown.*retry_seconds"):
        next(iter(data))
    assert [record.levelno for record in caplog.records if "Trying for 3000 s" in record.message] == [logging.WARNING]
    assert pytest.approx(3000, abs=0.1) in accumulate(retry_clock.pauses)


def test_s3fs_and_botocore_add_no_tries_of_their_own(url, proxy):
    proxy.choose = lambda request: "throttle"

    with pytest.raises(StorageError, match="after 1 try"):
        dataset(url, retry_seconds=0)
    assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    ("path", "variables", "message"),
    [
        ("speech/faults", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch.*AWS_SECRET_ACCESS_KEY"),
        ("speech/faults", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "locate credentials.*AWS_PROFILE"),
        ("speech/faults", {"AWS_PROFILE": "nobody"}, r"\(nobody\) could not be found.*AWS_PROFILE"),
        ("speech/nothing", {}, "manifest.json is missing. Check the URL and the bucket"),
        ("no-bucket/faults", {}, "manifest.json is missing. Check the URL and the bucket"),
    ],
)
def test_what_waiting_cannot_cure_fails_at_once(url, proxy, monkeypatch, path, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(StorageError, match=f"s3://{path}.*{message}"):
        dataset(f"s3://{path}")
    assert len(proxy.requests) <= 3


def test_credentials_that_expire_are_read_again(url, proxy, clean, monkeypatch, tmp_path):
    def issue(key):
        (tmp_path / "new").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key={s3_server.SECRET}\n")
        (tmp_path / "new").replace(tmp_path / "credentials")

    def refuse_the_old_key(request):
        if proxy.faults["expired"] == 2:  # the new one comes late
            issue(s3_server.SECOND_KEY)
        return "expired" if s3_server.KEY in request.path + request.headers.get("Authorization", "") else None

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    issue(s3_server.KEY)
    batches = iter(dataset(url, read_ahead_bytes=0, connections=1))
    taken = list(islice(batches, 3))
    proxy.choose = refuse_the_old_key

    assert_same_batches(taken + list(batches), clean)
    assert f"X-Amz-Credential={s3_server.SECOND_KEY}" in proxy.requests[-1].path


def test_a_server_that_ignores_ranges_is_noticed(web, monkeypatch):
    web.choose = lambda request: "ignore_range"
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.endpoint)
    web.behind = web.behind.parent  # whose folders pass for buckets

    for url in f"{web.endpoint}/copy", "s3://copy":
        with pytest.raises(StorageError, match=r"ignores the Range header.*nginx"):
            next(iter(dataset(url)))


def test_secrets_in_a_url_reach_the_server_and_no_message(web, clean, retry_clock, caplog):
    secret_url = web.endpoint.replace("//", "//ann:hunter2@") + "?token=sesame"
    loader = TTSLoader(dataset(secret_url, retry_seconds=1.5, connections=1))
    assert_same_batches([next(iter(loader))], clean[:1])
    assert all("token=sesame" in request.path and "Authorization" in request.headers for request in web.requests)
    web.choose = lambda request: "error"

    with pytest.raises(StorageError, match=f"{web.endpoint}/shards/") as caught:
        next(iter(loader))

    shown = "".join(traceback.format_exception(caught.value)) + caplog.text + str(loader.state_dict())
    assert "Trying for" in shown and "hunter2" not in shown and "sesame" not in shown


@pytest.mark.parametrize("fault", ["error", "lost_answer", "flip"])
def test_each_way_of_writing_outlasts_a_fault(s3, proxy, tmp_path, fault):
    store = Store(f"{s3}/writes-{fault}", Storage(**PATIENT))
    (tmp_path / "file").write_bytes(b"from a file")
    steps = [
        (lambda: store.write("a/bytes", b"from memory"), None),
        (lambda: store.write("a/file", tmp_path / "file"), None),
        (lambda: store.create("a/once", b"first"), True),
        (lambda: store.create("a/once", b"second"), False),
        (lambda: store.remove("a/file"), None),
    ]
    if fault != "flip":  # a listing has no checksum
        steps.append((lambda: store.sizes("a"), {"a/bytes": 11, "a/once": 5}))

    for step, expected in steps:
        proxy.choose = in_turn(fault)
        assert step() == expected
    assert (store.read("a/bytes"), store.read("a/once")) == (b"from memory", b"first")


@pytest.mark.slow
def test_an_upload_under_faults_gives_a_dataset_that_verifies_or_none(s3, seaweed, proxy, few_clips):
    def upload(name, code, **limits):
        flags = "--shard-size 30KB --workers 1"
        return convert(few_clips, out=f"{s3}/{name}", flags=flags, code=code, env=os.environ | limits)

    faults = iter([*PASSING_FAULTS[:4], None, *PASSING_FAULTS[4:]])
    proxy.choose = lambda request: next(faults, None) if request.method == "PUT" else None
    upload("survived", code=0, TTSSTREAM_TIMEOUT_SECONDS="1")
    assert proxy.faults.keys() == set(PASSING_FAULTS)
    proxy.choose = lambda request: "error" if request.method == "PUT" and "catalog" in request.path else None
    assert "InternalError" in upload("failed", code=1, TTSSTREAM_RETRY_SECONDS="1").stderr

    assert "6 samples" in run("ttsstream", "verify", f"{s3}/survived").stdout
    with pytest.raises(StorageError, match="There is no dataset"):
        dataset(f"{s3}/failed")


@pytest.mark.parametrize(
    "wrong",
    [
        {"connections": 0},
        {"hedge_share": -1},
        {"retry_seconds": "long"},
        {"cache_bytes": 10},
        {"cache_dir": "s3://speech/cache"},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(SettingsError, match=f"Storage.{next(iter(wrong))} is"):
        Storage(**wrong)


def test_an_error_page_that_is_larger_than_a_sample_is_retried_once_ranges_have_worked(web, clean):
    page = 200, {"Content-Type": "text/html"}, bytes(2**20)
    web.choose = lambda request: page if len(web.shard_requests) == 20 and not web.faults else None

    assert_same_batches(list(dataset(web.endpoint, connections=1)), clean)
    assert web.faults == {"200": 1}
