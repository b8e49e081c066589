"""`ttsstream bench`. No speed is asserted: only what follows from the figures, or from a gross delay."""

import json
import math
import time
from types import SimpleNamespace

import pytest

from tests.helpers import manifest, run
from ttsstream.cli import timing

QUICK = "--seconds", 0.05, "--batch-size", 4


def report(url, *flags):
    return json.loads(run("ttsstream", "bench", url, *QUICK, *flags, "--json").stdout)


def test_the_suggestion_follows_from_the_rates_and_the_target(corpus):
    told = report(corpus.url, "--target", 10**9, "--device", "cpu")

    assert list(told["stages"]) == ["reading", "decoding", "text", "features", "padding"]
    assert sum(stage["cpu_share"] for stage in told["stages"].values()) == pytest.approx(1)
    assert told["workers"] == {name: math.ceil(1.25e9 / told["loaders"][name]) for name in ("host", "device")}
    assert told["device_features"] > 0


def test_a_small_target_needs_one_worker_or_only_the_thread(corpus):
    said = run("ttsstream", "bench", corpus.url, *QUICK, "--target", 1).stdout

    assert 'give each rank num_workers=1, or num_workers=0 with features="device"' in said


@pytest.mark.slow
def test_a_slow_store_is_named_as_the_limit(web, monkeypatch):
    def count_a_second_for_each_request():
        return time.perf_counter() + len(web.requests)

    clock = SimpleNamespace(perf_counter=count_a_second_for_each_request, process_time=time.process_time)
    monkeypatch.setattr(timing, "time", clock)

    assert report(web.endpoint)["limit"] == "waiting for the store"


def test_augmentation_is_a_stage_of_its_own_and_needs_a_worker(corpus):
    told = report(corpus.url, "--target", 1, "--set", "augment.changes=[[none, 1, 0], [pitch, 1.2, 1]]")

    assert "augmentation" in told["stages"] and told["workers"]["device"] == 1


def test_damaged_data_and_wrong_flags_get_one_message(copied):
    assert "cannot use" in run("ttsstream", "bench", copied, *QUICK, "--device", "gpu", code=2).stderr
    for shard in manifest(copied)["shards"]:
        (copied / shard["name"]).write_bytes(bytes(shard["bytes"]))

    said = run("ttsstream", "bench", copied, *QUICK, code=1).stderr
    assert "checksum does not match" in said and "Traceback" not in said
