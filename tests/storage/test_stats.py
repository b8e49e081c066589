"""What a loader reports, against its batches and against what the server saw."""

import json
import os
import time

import pytest

from tests.fault_proxy import at_random
from tests.helpers import assert_same_batches
from ttsstream import Storage, TTSDataset, TTSLoader


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_the_figures_are_summed_over_workers(web, tmp_path, workers):
    storage = Storage(cache_dir=tmp_path / "cache", hedge_share=0)
    loader, before = TTSLoader(TTSDataset(web.endpoint, batch_size=16, storage=storage), **workers), web.bytes_sent
    web.choose = at_random(0.1, ["error"])

    batches = list(loader)
    first = loader.stats(reset=True)
    list(loader)

    frames = sum(batch["output_lengths"].sum().item() for batch in batches)
    assert json.loads(json.dumps(first)) == {
        "batches": len(batches),
        "utterances": loader.dataset.num_utterances,
        "frames": frames,
        "padding": pytest.approx(1 - frames / sum(batch["f0"].numel() for batch in batches)),
        "bytes": web.bytes_sent - before,
        "requests": len(web.shard_requests),
        "retries": web.faults["error"],
        "hedges": 0,
        "cache_hits": 0,
        "skips": 0,
        "failed_augmentations": 0,
        "self_references": 0,
        "wait_seconds": first["wait_seconds"],
    }
    assert first["retries"] > 0
    assert [loader.stats()[name] for name in ("cache_hits", "requests")] == [first["utterances"], 0]


def test_only_batches_that_the_trainer_took_are_counted_and_no_filler(corpus):
    data = TTSDataset(corpus.url, split="test", batch_size=1, rank=63, world_size=64)
    fillers, peeking = TTSLoader(data), TTSLoader(TTSDataset(corpus.url, batch_size=4), num_workers=2)

    list(fillers), next(iter(peeking))

    assert (fillers.stats()["batches"], fillers.stats()["utterances"]) == (1, 0)
    assert (peeking.stats()["batches"], peeking.stats()["utterances"]) == (1, 4)


def test_the_wait_is_the_time_in_the_loader_and_not_in_the_trainer(corpus, monkeypatch):
    clock = [0]

    def slow(batch):
        clock[0] += 1
        return batch

    loader = TTSLoader(TTSDataset(corpus.url, split="val", batch_size=8), collate_fn=slow)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for _ in loader:
        clock[0] += 100

    assert loader.stats()["wait_seconds"] == len(loader)
    assert loader.collate_fn is slow


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs a way to empty the page cache")
def test_a_folder_gives_the_same_batches_and_bytes_from_memory_and_from_its_disk(copied):
    def epoch():
        loader = TTSLoader(TTSDataset(copied, batch_size=8))
        return list(loader), loader.stats()["bytes"]

    warm, size = epoch()
    for shard in (copied / "shards").iterdir():
        with shard.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cold, cold_size = epoch()

    assert_same_batches(cold, warm)
    assert cold_size == size
