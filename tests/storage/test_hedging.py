"""Second requests for stragglers. A stalled request here never ends, so only a second one lets a test finish."""

from collections import Counter
from concurrent.futures import Future, wait
from itertools import cycle

import pytest

from tests.helpers import assert_same_batches
from tests.storage.reading import dataset
from ttsstream import Storage, TTSLoader
from ttsstream.storage import retries
from ttsstream.storage.retries import Attempts, Hedging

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
def test_a_loader_whose_requests_all_straggle_keeps_to_its_budget(web, monkeypatch, share, saved):
    monkeypatch.setattr(Hedging, "patience", lambda self, size: 0.002)
    loader, web.delay = TTSLoader(dataset(web.endpoint, hedge_share=share, connections=16, **NO_RETRIES)), 0.02

    list(loader)

    reads = len(set(map(place, web.shard_requests)))
    assert loader.stats()["hedges"] <= saved + share * reads
    assert len(web.shard_requests) <= reads + loader.stats()["hedges"]


def test_a_second_request_that_is_refused_costs_a_loader_no_retry(web, clean):
    def refuse_the_second(request):
        asked[place(request)] += 1
        is_chosen = list(asked).index(place(request)) == 40
        return {1: "stall", 2: "throttle"}.get(asked[place(request)]) if is_chosen else None

    loader, asked = TTSLoader(dataset(web.endpoint, hedge_share=0.5, **NO_RETRIES)), Counter()
    web.choose = refuse_the_second

    assert_same_batches(list(loader), clean)
    assert web.faults["throttle"] == 1
    assert loader.stats()["retries"] == 0


class SimulatedStore:
    """Answers each request after the seconds that a test gives. They pass on the retries' clock alone."""

    def __init__(self, retry_clock, monkeypatch, share):
        self.counts = Counter()
        self._clock, self._hedging = retry_clock, Hedging(share)
        self._coming = {}  # each request's time of arrival and answer
        monkeypatch.setattr(retries, "wait", self._wait)

    def read(self, *answers):
        """Make one read. Its first request and each hedge get the next of these pairs of seconds and answer."""

        def send():
            seconds, answer = next(upcoming)
            self._coming[request := Future()] = self._clock.monotonic() + seconds, answer
            return request

        attempts, upcoming = Attempts(Storage(**NO_RETRIES), hedging=self._hedging), cycle(answers)
        self._coming.clear()
        answer = attempts.answer_to(send, 1000)
        self.counts += attempts.counts
        return answer

    def _wait(self, futures, seconds, until):
        request = min(self._coming, key=lambda each: self._coming[each][0])
        arrival, answer = self._coming[request]
        self._clock.advance(min(seconds, arrival - self._clock.monotonic()))
        if self._clock.monotonic() >= arrival:
            del self._coming[request]
            if isinstance(answer, Exception):
                request.set_exception(answer)
            else:
                request.set_result(answer)
        return wait(futures, 0, until)


@pytest.mark.parametrize(("share", "saved"), [(0, 0), (0.02, 2)])
def test_a_store_that_turns_slow_gets_no_more_than_the_budget(retry_clock, monkeypatch, share, saved):
    store, latencies = SimulatedStore(retry_clock, monkeypatch, share), [0.01] * 100 + [0.3, 0.01] * 50

    for seconds in latencies:
        store.read((seconds, b"some"))

    assert saved <= store.counts["hedges"] <= saved + share * len(latencies)


def test_a_store_that_is_slow_for_all_is_not_asked_twice(retry_clock, monkeypatch):
    store = SimulatedStore(retry_clock, monkeypatch, Storage().hedge_share)

    for seconds in [0.6, 0.9] * 20:
        store.read((seconds, b"some"))

    assert store.counts["hedges"] == 0


def test_a_second_request_that_fails_leaves_the_first_to_be_answered(retry_clock, monkeypatch):
    store = SimulatedStore(retry_clock, monkeypatch, 0.5)
    for _ in range(40):
        store.read((0.01, b"some"))

    answer = store.read((1.5, b"the first"), (0.01, ConnectionError()), (9, b"the third"))

    assert answer == b"the first"
    assert store.counts["hedges"] == 2
