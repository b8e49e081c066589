"""Fetches the bytes of coming batches while the present one is being computed."""

import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from itertools import groupby
from multiprocessing import parent_process
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ttsstream.errors import StorageError
from ttsstream.format.damage import Damage
from ttsstream.format.records import PLACE, Index, in_order_of_bytes
from ttsstream.format.sample import checksum
from ttsstream.storage.retries import Attempts, Hedging
from ttsstream.storage.samples import Files, read_run, runs_of
from ttsstream.storage.threads import Threads, own_stop

if TYPE_CHECKING:
    from ttsstream.storage.cache import Cache

Item = TypeVar("Item")
Place = tuple[int, int, int, int]  # the fields of PLACE
Found = dict[Place, memoryview | Damage]


class Fetched(NamedTuple):
    parts: list[memoryview | Damage]  # one for each place
    counts: Counter[str]  # requests, retries, hedges, bytes and cache_hits


class _Pending(NamedTuple):
    """One item's places, with the bytes that have come and the requests that are under way."""

    places: list[Place]
    size: int  # of all those
    found: Found
    counts: Counter[str]
    reads: list[tuple[Index, Future[Fetched]]]


def read_ahead(
    files: Files, items: Iterable[Item], places_of: Callable[[Item], list[Place]]
) -> Generator[tuple[Item, Fetched], None, None]:
    """Yield each item, in order, with what was fetched from its places. Closing the generator ends all requests."""
    storage, cache, parent = files[0].store.storage, None, os.getppid()
    waiting: deque[tuple[Item, _Pending]] = deque()
    waiting_bytes, has_missed, hedging = 0, False, Hedging(storage.hedge_share)
    with ExitStack() as stack:
        if storage.cache_dir is not None:
            from ttsstream.storage.cache import Cache  # late, because it needs a POSIX system

            cache = stack.enter_context(closing(Cache(storage.cache_dir, storage.cache_bytes)))
        threads = stack.enter_context(Threads(max(store.backend.connections for store in {f.store for f in files})))
        for item in items:
            places = places_of(item)
            found, counts = _read_without_requests(files, places, cache)
            runs = _runs_to_request(places, found)
            reads = [(run, threads.submit(_fetch_run, files, cache, run, threads.stopped, hedging)) for run in runs]
            pending = _Pending(places, sum(map(itemgetter(2), places)), found, counts, reads)
            waiting.append((item, pending))
            waiting_bytes += pending.size
            has_missed = has_missed or bool(reads)  # until then, bytes read early would only leave the CPU's cache
            while waiting and (not has_missed or (waiting_bytes > storage.read_ahead_bytes and len(waiting) > 1)):
                waiting_bytes -= waiting[0][1].size
                yield _wait_for_reads(*waiting.popleft(), parent)
        while waiting:
            yield _wait_for_reads(*waiting.popleft(), parent)


def _read_without_requests(files: Files, places: list[Place], cache: "Cache | None") -> tuple[Found, Counter[str]]:
    """Take what needs no request. With a cache, all else must pass through `_fetch_run`, which fills it."""
    found: Found = {}
    counts: Counter[str] = Counter()
    ordered = sorted(set(places))
    if cache:
        for place in ordered:
            _, _, size, digest = place
            if data := cache.get(digest, size):
                found[place] = memoryview(data)
                counts["cache_hits"] += 1
        return found, counts
    size_read, requests, end = 0, 0, None
    for shard, own in groupby(ordered, itemgetter(0)):
        file, own_places = files[shard], list(own)
        parts = file.store.backend.peek(file.name, [place[1:3] for place in own_places])
        for place, part in zip(own_places, parts, strict=False):
            _, offset, size, digest = place
            if checksum(part) == digest:
                found[place] = part
                size_read += size
                requests += (shard, offset) != end  # neighbours would be one request to a server
                end = shard, offset + size
    counts["bytes"], counts["requests"] = size_read, requests
    return found, counts


def _runs_to_request(places: list[Place], found: Found) -> list[Index]:
    missing = [place for place in places if place not in found]
    return runs_of(in_order_of_bytes(np.array(missing, PLACE))) if missing else []


def _fetch_run(files: Files, cache: "Cache | None", run: Index, stopped: Future[None], hedging: Hedging) -> Fetched:
    file = files[run["shard"][0]]
    attempts = Attempts(file.store.storage, stopped, hedging)
    _, parts = read_run(file, run, attempts)
    for digest, part in zip(run["checksum"].tolist(), parts, strict=True):
        if cache and not isinstance(part, Damage):
            cache.put(digest, part)
    return Fetched(parts, attempts.counts)


def _wait_for_reads(item: Item, pending: _Pending, parent: int) -> tuple[Item, Fetched]:
    """Wait for an item's requests, and return the item with the bytes of each of its places."""
    places, _, found, counts, reads = pending
    for run, read in reads:
        awaited: list[Future[Any]] = [read, own_stop()]
        while not read.done():
            # A DataLoader's worker only looks for its parent between batches.
            if own_stop().done() or (parent_process() and os.getppid() != parent):
                raise StorageError("The loop or the process that this was reading for has ended.")
            wait(awaited, timeout=1, return_when=FIRST_COMPLETED)
        found |= dict(zip(run.tolist(), read.result().parts, strict=True))
        counts.update(read.result().counts)
    return item, Fetched([found[place] for place in places], counts)
