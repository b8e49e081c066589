"""Second requests for stragglers. A stalled request here never ends, so only a second one lets a test finish."""

from collections import Counter

import pytest

from tests.helpers import assert_same_batches
from tests.storage.reading import dataset
from ttsstream import TTSLoader

NO_RETRIES = {"timeout_seconds": 30, "retry_seconds": 0}


def place(request):
    return request.path, request.headers["Range"]


@pytest.mark.parametrize("options", [{}, {"cookies": {"a": "b"}}], ids=["signed", "fsspec"])
@pytest.mark.parametrize("stalls", [1, 2])
def test_a_straggler_is_asked_for_again_and_counted(web, clean, options, stalls):
    def stall_two_reads(request):
        asked[place(request)] += 1
        is_chosen = list(asked).index(place(request)) in (40, 120)
        return "stall" if is_chosen and asked[place(request)] <= stalls else None

    loader, asked = TTSLoader(dataset(web.endpoint, options=options, hedge_share=0.5, **NO_RETRIES)), Counter()
    web.choose = stall_two_reads

    assert_same_batches(list(loader), clean)
    stats, reads = loader.stats(), len(set(map(place, web.shard_requests)))
    assert web.faults["stall"] == 2 * stalls <= stats["hedges"] == stats["requests"] - reads
    assert stats["retries"] == 0


@pytest.mark.parametrize(("share", "saved"), [(0, 0), (0.02, 2)])
def test_a_store_that_turns_slow_gets_no_more_than_the_budget(web, share, saved):
    def slow_down_by_turns(request):
        web.delay = 0.3 if len(web.shard_requests) > 100 and len(web.requests) % 2 else 0

    loader = TTSLoader(dataset(web.endpoint, hedge_share=share, connections=16, **NO_RETRIES))
    web.choose = slow_down_by_turns

    list(loader)

    reads = len(set(map(place, web.shard_requests)))
    assert saved <= loader.stats()["hedges"] <= saved + share * reads
    assert len(web.shard_requests) <= reads + loader.stats()["hedges"]


def test_a_store_that_is_slow_for_all_is_not_asked_twice(web):
    loader, web.delay = TTSLoader(dataset(web.endpoint, split="val", connections=8, **NO_RETRIES)), 0.6

    list(loader)

    assert loader.stats()["hedges"] == 0 and loader.stats()["requests"] > 16


def test_a_second_request_that_fails_leaves_the_first_to_be_answered(web, clean):
    def refuse_the_second(request):
        asked[place(request)] += 1
        return (
            {1: "slow", 2: "throttle"}.get(asked[place(request)]) if list(asked).index(place(request)) == 40 else None
        )

    loader, asked = TTSLoader(dataset(web.endpoint, hedge_share=0.5, **NO_RETRIES)), Counter()
    web.choose = refuse_the_second

    assert_same_batches(list(loader), clean)
    assert web.faults["throttle"] == 1 and loader.stats()["retries"] == 0
