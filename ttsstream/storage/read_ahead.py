"""Fetches the bytes of coming batches while the present one is being computed."""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ttsstream.format.columns import ByteRange, Index, ranges_of
from ttsstream.storage.store import Store

Item = TypeVar("Item")


def read_ahead(
    store: Store, shard_names: Sequence[str], items: Iterable[Item], records_of: Callable[[Item], Index]
) -> Iterator[tuple[Item, list[memoryview]]]:
    """Yield each item, in order, with the bytes of each of its records. A cut shard gives too few of them."""
    waiting: deque[tuple[Item, Index, dict[ByteRange, Future[bytes]]]] = deque()
    waiting_bytes = 0
    pool = ThreadPoolExecutor(store.storage.connections, thread_name_prefix="ttsstream-read")
    try:
        for item in items:
            records = records_of(item)
            reads = {
                request: pool.submit(store.read, shard_names[request.shard], request.start, request.end)
                for request in ranges_of(records)
            }
            waiting.append((item, records, reads))
            waiting_bytes += int(records["size"].sum())
            while waiting_bytes > store.storage.read_ahead_bytes and len(waiting) > 1:
                waiting_bytes -= int(waiting[0][1]["size"].sum())
                yield _arrived(*waiting.popleft())
        while waiting:
            yield _arrived(*waiting.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _arrived(item: Item, records: Index, reads: dict[ByteRange, Future[bytes]]) -> tuple[Item, list[memoryview]]:
    requests, parts = list(reads), []
    for shard, offset, size in records[["shard", "offset", "size"]].tolist():
        request = requests[bisect(requests, (shard, offset + 1)) - 1]
        start = offset - request.start
        parts.append(memoryview(reads[request].result())[start : start + size])
    return item, parts
