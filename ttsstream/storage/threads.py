"""Threads that wait for a store, and that never hold up the end of a loop or of the program."""

import atexit
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
JOIN_SECONDS = 2
_own = threading.local()


class Threads:
    """A pool of daemon threads. ThreadPoolExecutor's would sit out an outage's retries before Python could exit."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # Python 3.10 clears this module's names before the last exit

    def __init__(self, limit: int, name: str = "ttsstream-read") -> None:
        self.stopped: Future[None] = Future()  # jobs hand it to their `Attempts`
        self._limit, self._name = limit, name
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_finalizing() or self.stopped.done():
            return
        self.stopped.set_result(None)
        for _thread in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in set(self._threads) - {threading.current_thread()}:  # any thread may collect a dropped loop
            thread.join(deadline - time.monotonic())

    def submit(self, job: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, partial(job, *arguments)))
        if len(self._threads) < self._limit:
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _work(self) -> None:
        _own.stopped = self.stopped
        while (item := self._jobs.get()) and not self.stopped.done():
            _run_into(*item)
            del item  # or an idle thread would hold on to its last bytes


def in_own_thread(job: Callable[[], Result]) -> Future[Result]:
    """Start a job that cannot be interrupted, so that its caller can at least stop waiting for it."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=_run_into, args=(future, job), name="ttsstream-call", daemon=True).start()
    return future


def _run_into(future: Future[Result], job: Callable[[], Result]) -> None:
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)


def own_stop() -> Future[None]:
    """Return the future that is done when this thread's pool is left. For other threads it never is."""
    return getattr(_own, "stopped", None) or Future()


def in_background(items: Iterator[Result], depth: int, set_up: Callable[[], object]) -> Generator[Result, None, None]:
    """Yield the items, none of which is None, while a thread makes the next ones."""
    with Threads(1, "ttsstream-batches") as thread, ExitStack() as stack:
        atexit.register(thread.__exit__)  # Python aborts if it shuts down while a thread is inside torch
        stack.callback(atexit.unregister, thread.__exit__)
        thread.submit(set_up).result()
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
