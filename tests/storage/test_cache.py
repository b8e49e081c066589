"""The node's cache, seen from the requests that reach the store."""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lmdb
import pytest

from tests.helpers import assert_same_batches
from ttsstream import Storage, TTSDataset, TTSLoader

DATA = "ttsstream.lmdb/data.mdb"


@pytest.fixture(scope="module")
def clean(corpus):
    return list(TTSDataset(corpus.url, batch_size=16))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def epoch(web, cache):
    """Run a new job's first epoch, and return its batches and the bytes that it fetched from shards."""

    def run(workers=0, seed=0, **storage):
        data = TTSDataset(
            web.endpoint, batch_size=16, seed=seed, storage=Storage(cache_dir=cache, hedge_share=0, **storage)
        )
        before = web.bytes_sent
        return list(TTSLoader(data, num_workers=workers)), web.bytes_sent - before

    return run


def test_ranks_and_workers_fill_one_cache_and_then_need_no_shard(web, cache, corpus):
    def loader(url, rank, workers=0, **options):
        return TTSLoader(TTSDataset(url, batch_size=8, rank=rank, world_size=2, **options), num_workers=workers)

    ranks = [
        loader(web.endpoint, rank, workers, storage=Storage(cache_dir=cache, hedge_share=0))
        for rank, workers in enumerate([0, 2])
    ]
    for _ in zip(*ranks, strict=True):  # rank 1 forks while rank 0 has the cache open
        pass
    web.requests.clear()

    for rank, cached in enumerate(ranks):
        plain = loader(corpus.url, rank)
        plain.set_epoch(1)
        assert_same_batches(list(cached), list(plain))
    assert web.requests == []


def test_two_loops_of_one_process_share_it(epoch, clean):
    with ThreadPoolExecutor(2) as pool:
        for job in [pool.submit(epoch), pool.submit(epoch)]:
            assert_same_batches(job.result()[0], clean)

    assert epoch()[1] == 0


def test_a_full_cache_keeps_what_it_has(epoch, cache, clean):
    capacity = 2 * 2**20
    _, everything = epoch(cache_bytes=capacity)

    later = [epoch(seed=seed, cache_bytes=capacity)[1] for seed in (1, 2, 3)]

    assert all(0.6 * capacity < everything - fetched <= capacity for fetched in later)
    assert later == sorted(later, reverse=True)
    assert (cache / DATA).stat().st_size <= capacity
    assert_same_batches(epoch(cache_bytes=capacity)[0], clean)


def test_damaged_entries_are_fetched_again_and_mended(epoch, cache, clean):
    epoch()
    with lmdb.open(str((cache / DATA).parent), 10**9) as database, database.begin(write=True) as change:
        (flipped, first), (cut, second), *_ = change.cursor()
        change.put(flipped, first[:-700] + bytes([first[-700] ^ 1]) + first[-699:])
        change.put(cut, second[:100])

    batches, fetched = epoch()

    assert_same_batches(batches, clean)
    assert (fetched, epoch()[1]) == (len(first) + len(second), 0)


def scramble_pages(data):
    """Overwrite all but the two pages that say where the others are."""
    return data[:8192] + random.Random(0).randbytes(len(data) - 8192)


def inflate_sizes(data):
    """Make each entry claim 16 MB more than it has, so that LMDB would read past the end of the file."""
    return re.sub(rb"(?s)\x00\x00(\x01\x00.\x00[0-9a-f]{16}-)", lambda match: b"\x00\x01" + match[1], data)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"x" * len(data), scramble_pages, inflate_sizes]
)
def test_a_damaged_file_is_replaced(epoch, cache, clean, damage):
    _, everything = epoch()
    (cache / DATA).write_bytes(damage((cache / DATA).read_bytes()))

    batches, fetched = epoch(workers=2)

    assert_same_batches(batches, clean)
    assert (fetched, epoch()[1]) == (everything, 0)


@pytest.mark.parametrize("child", ["kill -TERM $$", f'exec {sys.executable} -I -S "$@"'], ids=["signalled", "own path"])
def test_a_sound_file_is_kept_whatever_else_befalls_its_check(epoch, cache, tmp_path, monkeypatch, child):
    epoch(workers=1)
    (cache / DATA).with_name("stamp").unlink(missing_ok=True)
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{child}\n")
    python.chmod(0o700)

    with monkeypatch.context() as patch, (cache / DATA).open() as before:
        patch.setattr(sys, "executable", str(python))
        epoch()

        assert os.path.samestat(os.fstat(before.fileno()), (cache / DATA).stat())


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda cache: os.truncate(cache / DATA, 5000)])
def test_it_can_be_deleted_or_cut_during_an_epoch(web, epoch, cache, clean, remove):
    epoch()  # then no thread is reading: no program survives a cut between its check and its read
    batches = iter(TTSDataset(web.endpoint, batch_size=16, storage=Storage(cache_dir=cache, read_ahead_bytes=0)))
    first = next(batches)
    remove(cache)

    assert_same_batches([first, *batches], clean)


def test_a_kill_during_a_write_leaves_neither_a_lock_nor_half_an_entry(web, epoch, cache, clean):
    dies_while_writing = (
        "import lmdb, os, sys; change = lmdb.open(sys.argv[1], 10**10).begin(write=True)\n"
        "for key in list(change.cursor().iternext(values=False)): change.put(key, b'half')\n"
        "os.kill(os.getpid(), 9)"
    )
    batches = iter(TTSDataset(web.endpoint, batch_size=16, storage=Storage(cache_dir=cache, read_ahead_bytes=0)))
    taken = [next(batches)]  # this process keeps the cache open, so nobody resets its lock

    killed = subprocess.run([sys.executable, "-c", dies_while_writing, (cache / DATA).parent])

    assert killed.returncode == -signal.SIGKILL
    assert_same_batches(taken + list(batches), clean)
    assert epoch()[1] == 0


def test_a_disk_that_takes_no_more_stops_the_writes_only(epoch, clean, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        (first, everything), (second, fetched) = epoch(), epoch()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert_same_batches(first + second, clean + clean)
    assert 2**20 < everything - fetched < 2**21
    assert caplog.text.count("takes no more samples") == 2


def test_it_leaves_the_last_of_a_disk_to_others(epoch, clean, monkeypatch):
    nearly_full = shutil.disk_usage("/")._replace(total=10**12, free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)

    assert epoch()[1] == epoch()[1] > 0


def test_a_folder_that_cannot_be_made_is_a_warning(epoch, cache, clean, caplog):
    cache.write_text("a file")

    assert_same_batches(epoch()[0], clean)
    assert caplog.text.count(f"The cache in {cache} is not used") == 1


def test_a_dataset_that_was_replaced_gives_its_own_samples(web, epoch, one_shard):
    epoch()
    web.behind = one_shard.url

    batches, fetched = epoch()

    assert_same_batches(batches, list(TTSDataset(one_shard.url, batch_size=16)))
    assert fetched > 0


def rights_of_others(path):
    return path.stat().st_mode & 0o077


def test_it_is_closed_to_other_users_whatever_the_umask(epoch, cache, request):
    before = os.umask(0)
    request.addfinalizer(lambda: os.umask(before))

    epoch()

    assert rights_of_others((cache / DATA).parent) == rights_of_others(cache / DATA) == 0


def test_one_that_was_open_to_others_is_closed_and_keeps_its_samples(epoch, cache):
    epoch()
    (cache / DATA).parent.chmod(0o755)
    (cache / DATA).chmod(0o644)

    assert epoch()[1] == 0
    assert rights_of_others((cache / DATA).parent) == rights_of_others(cache / DATA) == 0


def test_no_sample_goes_through_a_link_that_was_left_in_an_open_folder(epoch, cache, tmp_path):
    (cache / DATA).parent.mkdir(parents=True)
    (cache / DATA).parent.chmod(0o777)
    (tmp_path / "public").touch()
    (cache / DATA).symlink_to(tmp_path / "public")

    epoch()

    assert (tmp_path / "public").read_bytes() == b""
    assert epoch()[1] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_another_users_folder_is_left_alone(epoch, cache, clean, caplog):
    (theirs := (cache / DATA).parent).mkdir(parents=True)
    os.chown(theirs, 12345, 12345)

    assert epoch()[1] > epoch()[1] == 0
    assert list(theirs.iterdir()) == []
    [ours] = set(cache.iterdir()) - {theirs}
    assert rights_of_others(ours) == 0

    os.chown(ours, 12345, 12345)
    assert epoch()[1] > 0
    assert "belongs to another user" in caplog.text
