"""The pool of worker processes."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import joblib

from ttsstream.errors import SettingsError, TTSStreamError
from ttsstream.writing import ForeignStore, end_retries
from ttsstream_shard.corpus.filesystem import adopt_stores, list_stores

Result = TypeVar("Result")
_shared: list[Any] = []


def worker_count(requested: int) -> int:
    """Return the number of processes for --workers."""
    if requested == -1:
        return int(joblib.cpu_count())  # respects CPU affinity and cgroup quotas, unlike os.cpu_count
    if requested < 1:
        raise SettingsError(f"--workers {requested}: give a number of processes, or -1 for all cores.")
    return requested


class _ThisProcess(Executor):
    def submit(self, function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(function(*arguments, **options))
        return future


@contextmanager
def worker_pool(workers: int, common: object = None) -> Iterator[Executor]:
    """Yield a pool of processes; one worker is this process. `common` goes to each once, for `shared` to return."""
    if workers == 1:
        _shared.append(common)
        try:
            yield _ThisProcess()
        finally:
            _shared.pop()
        return
    leaving, staying = multiprocessing.Pipe(duplex=False)
    arguments = common, list_stores(), leaving
    # Spawned, not forked: the parent already has s3fs's and the progress bar's threads.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, arguments)
    try:
        yield pool
    except BrokenProcessPool:
        raise TTSStreamError(
            "A worker process died, perhaps for lack of memory, and nothing was published. "
            "Run the command again, with fewer --workers; it goes on from the finished shards."
        ) from None
    finally:
        staying.close()  # or Ctrl-C would have to wait for workers that sit out an outage or a rate limit
        pool.shutdown(cancel_futures=True)
        leaving.close()


def in_order(submissions: Iterable[Future[Result]], ahead: int) -> Iterator[Result]:
    """Yield the results of a lazy stream of tasks in their order, with at most `ahead` of them waiting."""
    waiting: deque[Future[Result]] = deque()
    for future in submissions:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def shared() -> Any:
    """Return, in a worker, the `common` of its pool."""
    return _shared[-1]


def _start_worker(common: object, stores: dict[str, ForeignStore], leaving: Connection) -> None:
    _shared.append(common)
    adopt_stores(stores)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_follow_parent, args=[leaving], daemon=True).start()


def _follow_parent(leaving: Connection) -> None:
    """Stop retrying once the parent has left the pool, and exit once the parent has."""
    leaving.poll(None)
    end_retries()
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
