"""Fetches the bytes of coming batches while the present one is being computed."""

import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from multiprocessing import parent_process
from typing import TypeVar

import numpy as np

from ttsstream.errors import StorageError
from ttsstream.format.columns import Index
from ttsstream.format.damage import Damage
from ttsstream.format.manifest import Manifest
from ttsstream.storage.samples import Fetched, fetch_run, runs_of
from ttsstream.storage.store import Store
from ttsstream.storage.threads import Threads

Item = TypeVar("Item")
Reads = list[tuple[Index, Future[Fetched]]]


def read_ahead(
    store: Store, manifest: Manifest, items: Iterable[Item], records_of: Callable[[Item], Index]
) -> Generator[tuple[Item, Fetched], None, None]:
    """Yield each item, in order, with what was fetched for its records. Closing the generator ends all requests."""
    storage, cache, parent = store.storage, None, os.getppid()
    waiting: deque[tuple[Item, Index, Reads]] = deque()
    waiting_bytes = 0
    with ExitStack() as stack:
        if storage.cache_dir is not None:
            from ttsstream.storage.cache import Cache  # late, because it needs a POSIX system

            cache = stack.enter_context(closing(Cache(storage.cache_dir, storage.cache_bytes)))
        threads = stack.enter_context(Threads(store.connection.width))
        for item in items:
            records = records_of(item)
            distinct = records[np.unique(records["idx"], return_index=True)[1]]
            runs = runs_of(distinct[np.lexsort((distinct["offset"], distinct["shard"]))])
            reads = [(run, threads.submit(fetch_run, store, manifest, cache, run, threads.stopped)) for run in runs]
            waiting.append((item, records, reads))
            waiting_bytes += int(records["size"].sum())
            while waiting_bytes > storage.read_ahead_bytes and len(waiting) > 1:
                waiting_bytes -= int(waiting[0][1]["size"].sum())
                yield _arrived(*waiting.popleft(), parent)
        while waiting:
            yield _arrived(*waiting.popleft(), parent)


def _arrived(item: Item, records: Index, reads: Reads, parent: int) -> tuple[Item, Fetched]:
    by_idx: dict[int, memoryview | Damage] = {}
    counts: Counter[str] = Counter()
    for run, read in reads:
        while not read.done() and not wait([read], timeout=1).done:
            if parent_process() and os.getppid() != parent:  # a DataLoader's worker only looks between batches
                raise StorageError("The process that this worker was reading for has ended.")
        by_idx |= dict(zip(run["idx"].tolist(), read.result().parts, strict=True))
        counts.update(read.result().counts)
    return item, Fetched([by_idx[idx] for idx in records["idx"].tolist()], counts)
