"""What reading from the Hugging Face Hub takes from its quotas, and what happens when they are used up."""

import os
import pickle
import shutil
import signal
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from tests.foreign import clips, emilia
from tests.helpers import BIN, assert_same_batches, catalog, convert, files
from tests.storage.hub import FORMER_NAME, REPOSITORY, TOKEN, running_hub, signature_of
from tests.storage.reading import dataset, in_turn, until
from ttsstream import Storage, StorageError, TTSDataset, TTSLoader
from ttsstream.errors import OutageError
from ttsstream.storage import retries
from ttsstream.storage.backends.hub import HubPath
from ttsstream.storage.foreign import ForeignStore
from ttsstream.storage.retries import Attempts
from ttsstream.storage.store import Store

TARS = 3
NAMES = [f"hf://{REPOSITORY}", f"hf://{FORMER_NAME}"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with running_hub(tmp_path, monkeypatch) as running:
        for name in ("a.tar", "b.tar", "small.txt"):
            (running.folder / name).write_bytes(b"some bytes")
        yield running


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tars")
    emilia(folder / "tars", clips(folder / "loose", 12), TARS)
    return folder


@pytest.fixture
def pauses(clock, monkeypatch):
    """The seconds of each pause between two tries. They pass on the clock alone."""

    def sleep(attempts, seconds):
        made.append(seconds)
        clock[0] += seconds

    made = []
    monkeypatch.setattr(Attempts, "_sleep", sleep)
    return made


def read_start(store, name="a.tar", stopped=None):
    return bytes(store.read_samples(name, 0, 4, bool, Attempts(store.storage, stopped), ""))


@pytest.mark.parametrize(("url", "start"), [(NAMES[0], "fork"), (NAMES[1], "fork"), (NAMES[0], "spawn")])
@pytest.mark.slow_after(1)
def test_the_workers_of_all_epochs_resolve_each_shard_once_and_the_repository_never(hub, corpus, clean, url, start):
    shutil.copytree(corpus.url, hub.folder / "packed")
    loader = TTSLoader(dataset(f"{url}/packed"), num_workers=2, multiprocessing_context=start)
    hub.counts.clear()

    assert_same_batches(list(loader), clean)
    list(loader)

    assert hub.counts == {"resolvers": len(files(corpus.url / "shards"))}
    assert TOKEN not in str(hub.cdn.requests)


@pytest.mark.parametrize(("url", "api_calls"), [(NAMES[0], 1), (NAMES[1], 2)])
def test_threads_that_start_together_resolve_the_repository_and_each_file_once(hub, url, api_calls):
    store, hub.server.delay = Store(url), 0.05

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda name: read_start(store, name), ["a.tar", "b.tar"] * 8)) == {b"some"}

    assert hub.counts == {"resolvers": 2, "api": api_calls}


@pytest.mark.parametrize(("life", "skew"), [(3600, 0), (600, 0), (3600, -3000), (3600, 3000)])
def test_a_link_is_kept_until_it_expires_by_the_hubs_clock(hub, clock, life, skew):
    store, hub.link_seconds = Store(hub.url), life
    hub.set_clock_ahead(skew)
    resolves = []

    for clock[0] in (0, 0.95 * life, 1.01 * life):
        assert read_start(store) == b"some"
        resolves.append(hub.counts["resolvers"])

    assert resolves == [1, 1, 2]
    assert hub.counts["refused links"] == 0


def test_a_link_that_is_refused_early_is_renewed_alone_however_often(hub):
    store = Store(hub.url, Storage(retry_seconds=0))
    read_start(store, "b.tar")

    for _ in range(5):
        assert read_start(store, "a.tar") == b"some"
        hub.revoked.add(signature_of(hub.cdn.requests[-1]))

    assert read_start(store, "b.tar") == b"some"
    assert hub.counts == {"resolvers": 1 + 5, "api": 1, "refused links": 4}


def test_a_repository_that_is_renamed_during_a_job_is_followed(hub):
    store = Store(f"hf://{FORMER_NAME}")
    hub.server.choose = in_turn((200, {}, b'{"id": "tests/former"}'))  # the name that it had at the start

    assert {read_start(store) for _ in range(3)} == {b"some"}
    assert hub.counts == {"resolvers": 2}


def test_a_replaced_file_is_read_anew_and_only_the_hub_gets_the_token(hub):
    store = Store(hub.url)
    for name in ("a.tar", "small.txt"):
        assert read_start(store, name) == b"some"
        hub.revoked.update(map(signature_of, hub.cdn.requests))  # the mock's old link would give the new bytes
        (hub.folder / name).write_bytes(b"other and more bytes")

        assert store.read(name) == b"other and more bytes"
    assert hub.counts["refused links"] == 0
    assert TOKEN not in str(hub.cdn.requests)


def test_no_link_reaches_a_pickle_or_a_repr(hub):
    store = Store(hub.url)
    read_start(store)

    assert signature_of(hub.cdn.requests[0]) not in f"{pickle.dumps(store)} {vars(store.backend)}"


REQUESTS = {
    "samples": ("resolvers", read_start),
    "file": ("resolvers", lambda store: store.read("small.txt")),
    "name": ("api", read_start),
    "listing": ("api", lambda store: store.sizes("")),
}


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_used_up_quota_is_waited_for_beyond_the_deadline_with_no_further_request(hub, pauses, caplog, kind):
    (quota, request), store = REQUESTS[kind], Store(hub.url, Storage(retry_seconds=60))
    if kind != "name":
        store.read("b.tar")
    hub.use_up(quota)

    assert request(store)
    assert hub.counts["throttled"] == 1
    assert pauses == [pytest.approx(hub.window_seconds, abs=30)]
    assert "asks to wait" in caplog.text and "hf download" in caplog.text


def test_a_failure_after_the_wait_still_has_its_retries(hub, pauses):
    store = Store(hub.url, Storage(retry_seconds=60))
    hub.use_up("resolvers")
    hub.cdn.choose = in_turn("error", "error")

    assert read_start(store) == b"some"


def test_a_quota_that_stays_used_up_is_an_error_that_names_the_fix(hub, pauses):
    hub.quotas["resolvers"] = 0

    with pytest.raises(OutageError, match=r"asks to wait \d+ s .*HTTP 429.*quota on the Hub .*hf download"):
        read_start(Store(hub.url, Storage(retry_seconds=400)))
    assert len(pauses) == 2


@pytest.mark.parametrize(("asked", "deadline", "expected"), [(7, 5, [7]), (3600, 300, []), (3600, 4000, [3600])])
def test_any_servers_retry_after_is_obeyed_unless_it_is_far_beyond_the_deadline(web, pauses, asked, deadline, expected):
    store = Store(web.endpoint, Storage(retry_seconds=deadline))
    # A quota that is not used up is not the one that has refused the request.
    web.choose = lambda request: (429, {"Retry-After": str(asked), "RateLimit": '"api";r=9;t=99'}, b"")

    with pytest.raises(OutageError, match=f"asks to wait {asked:,} s"):
        store.read("manifest.json")
    assert pauses[:1] == expected


def test_a_stop_ends_the_wait_for_a_quota(hub, monkeypatch):
    def stop_during_long_wait(futures, seconds, until):
        if seconds > 200:
            threading.Timer(0.01, stopped.set_result, [None]).start()
        return wait(futures, seconds, until)

    stopped, wait = Future(), retries.wait
    monkeypatch.setattr(retries, "wait", stop_during_long_wait)
    hub.use_up("resolvers")

    with pytest.raises(StorageError, match="CancelledError"):
        read_start(Store(hub.url), stopped=stopped)
    assert hub.counts["throttled"] == 1


@pytest.mark.slow
def test_ctrl_c_ends_a_conversion_whose_workers_wait_for_a_quota(hub, tars, tmp_path):
    """With the sample rate given, only the workers read the tars."""
    shutil.copytree(tars / "tars", hub.folder / "tars")
    hub.use_up("resolvers")
    flags = f"--out {tmp_path / 'out'} --in-place --set audio.sample_rate=24000 --workers 2".split()
    with subprocess.Popen([BIN / "ttsstream-shard", f"{hub.url}/tars/*.tar", *flags], start_new_session=True) as job:
        try:
            until(lambda: hub.counts["throttled"])
            os.killpg(job.pid, signal.SIGINT)

            assert job.wait(60) == 130
        finally:
            job.kill()


def test_a_listing_has_all_pages_and_serves_the_details_of_its_files(hub):
    store, hub.page_entries = ForeignStore(f"hf://{FORMER_NAME}"), 2

    with ThreadPoolExecutor(6) as pool:
        details = list(pool.map(store.details, ["a.tar", "b.tar", "small.txt"] * 2))

    assert [each["size"] for each in details] == [10] * 6
    assert hub.counts == {"api": 2 + 2}  # for the name, and for the pages


def test_a_hub_that_calls_everything_missing_is_down_whatever_it_listed_earlier(hub):
    store = ForeignStore(hub.url, Storage(retry_seconds=0))
    store.details("a.tar")
    assert store.listing("nothing") == {}
    hub.server.choose = lambda request: "not_found"

    with pytest.raises(OutageError, match="the store is down"):
        store.listing("nothing")


def test_a_listing_does_not_take_the_token_to_another_host(hub):
    store = Store(hub.url)
    store.read("a.tar")
    hub.server.choose = in_turn((200, {"Link": f'<{hub.cdn.endpoint}/tree?cursor=2>; rel="next"'}, b"[]"))

    assert store.sizes("") == {"/small.txt": 10}
    assert TOKEN not in str(hub.cdn.requests)


@pytest.mark.parametrize("revision", ["", "@v1.0", "@refs/pr/7", "@refs/convert/parquet", "@my%2Fbranch"])
def test_a_url_means_what_it_means_to_the_hubs_own_client(hub, revision):
    from huggingface_hub import HfFileSystem

    name = "a folder/with @ and %41.tar"
    (hub.folder / name).parent.mkdir()
    (hub.folder / name).write_bytes(b"some bytes")
    path = f"{REPOSITORY}{revision}/{name}"
    hub.revision = HubPath.parse(path).revision
    theirs, store = HfFileSystem(skip_instance_cache=True).resolve_path(path), Store(f"{hub.url}{revision}")

    assert HubPath.parse(path) == (theirs.repo_type, theirs.repo_id, theirs.revision, theirs.path_in_repo)
    assert (read_start(store, name), store.sizes("a folder")) == (b"some", {name: 10})


@pytest.mark.parametrize("flags", ["", pytest.param("--workers 2", marks=pytest.mark.slow)])
def test_packing_resolves_each_tar_once_for_all_workers(hub, tars, tmp_path, flags):
    shutil.copytree(tars / "tars", hub.folder / "tars")

    convert(f"hf://{FORMER_NAME}/tars/*.tar", out=tmp_path / "out", flags=f"--strict {flags}")

    assert len(catalog(tmp_path / "out")) == 12
    assert hub.counts["resolvers"] == TARS


def test_a_mirror_of_tars_on_the_hub_takes_nothing_from_the_quotas(hub, tars, tmp_path):
    shutil.copytree(tars / "tars", hub.folder / "tars")
    convert(f"{hub.url}/tars/*.tar", out=tmp_path / "out", flags="--in-place")
    hub.counts.clear()

    assert len(list(TTSDataset(tmp_path / "out", batch_size=2, storage=Storage(mirrors={hub.url: tars})))) == 6
    assert not hub.counts


def test_loose_files_take_no_api_call_each(hub, tars, tmp_path):
    shutil.copytree(tars / "loose", hub.folder / "loose")
    lines = (tars / "loose/list.txt").read_text().splitlines()
    api_calls = []

    for count in (3, 12):
        (hub.folder / "loose/list.txt").write_text("\n".join(lines[:count]))
        hub.counts.clear()
        convert(f"{hub.url}/loose/list.txt", out=tmp_path / str(count), flags="--strict")
        api_calls.append(hub.counts["api"])

    assert api_calls[1] <= api_calls[0]


def test_tars_in_place_are_resolved_once_and_an_update_reads_only_the_changed_one(hub, tars, tmp_path):
    folder, pattern, out = (
        shutil.copytree(tars / "tars", hub.folder / "tars"),
        f"{hub.url}/tars/*.tar",
        tmp_path / "out",
    )
    convert(pattern, out=out, flags="--in-place")
    assert hub.counts["resolvers"] == TARS

    hub.counts.clear()
    loader = TTSLoader(TTSDataset(out, batch_size=2), num_workers=2, multiprocessing_context="fork")
    assert len(list(loader)) == len(list(loader)) == 6
    assert hub.counts == {"resolvers": TARS, "api": 1}

    hub.counts.clear()
    tar = folder / "EN-B000001.tar"
    tar.write_bytes(tar.read_bytes().replace(b'"dnsmos": 3.5', b'"dnsmos": 2.5'))
    assert "0 tars are new, 1 changed" in convert(pattern, out=out, flags="--update").output
    assert hub.counts["resolvers"] == 1
