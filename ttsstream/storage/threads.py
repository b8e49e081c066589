"""Threads that wait for a store, and that never hold up the end of a loop or of the program."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
JOIN_SECONDS = 2


class Threads:
    """A pool of daemon threads. ThreadPoolExecutor's would sit out an outage's retries before Python could exit."""

    def __init__(self, limit: int) -> None:
        self.stopped: Future[None] = Future()  # jobs hand it to their `Attempts`
        self._limit = limit
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        if sys.is_finalizing():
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
            thread = threading.Thread(target=self._work, name="ttsstream-read", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _work(self) -> None:
        while (item := self._jobs.get()) and not self.stopped.done():
            future, job = item
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
            del item, future, job  # or an idle thread would hold on to its last bytes
