"""Time-outs, retries and hedging: how long to wait for an answer, when to ask again, and how to stop."""

import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from ttsstream.storage.failures import answer_of
from ttsstream.storage.settings import Storage

Result = TypeVar("Result")
JITTER = random.SystemRandom()  # forked workers must not pause in step, nor draw from the trainer's generator
PAUSE = wait_exponential(multiplier=1 / 6000, max=1 / 30)  # of the deadline: from 0.05 s to 10 s of five minutes
LONGEST_WAIT = 310  # seconds that a 429 may ask for, whatever the deadline. The Hub's quotas last five minutes
SLOWEST_RATE = 100_000  # bytes a second; a request that is slower has stalled
MOST_AT_ONCE = 3  # a hedge may straggle too
PEERS, FEWEST_PEERS = 128, 8
QUANTILE, FACTOR = 0.9, 2  # a straggler takes twice as long as nine in ten of its peers
SHORTEST_WAIT = 0.05  # seconds; below that, it is as likely this process that was late
MOST_SAVED = 10  # hedges
_patience_ended: Future[None] = Future()


def end_retries() -> None:
    """End this process's pauses between tries, now and for good. Each failing request then raises its own error."""
    _patience_ended.set_result(None)


class Hedging:
    """The pace of one loop's latest requests, and its budget. Each answer earns `share` of a hedge."""

    def __init__(self, share: float) -> None:
        self._share, self._budget = share, min(MOST_SAVED, 100 * share)
        self._latest: deque[tuple[float, int]] = deque(maxlen=PEERS)
        self._answers = 0
        self._usual: tuple[float, int] | None = None  # seconds and bytes
        self._lock = threading.Lock()

    def note(self, seconds: float, size: int) -> None:
        with self._lock:
            self._latest.append((seconds, size))
            self._budget = min(self._budget + self._share, MOST_SAVED)
            self._answers += 1
            if self._answers % FEWEST_PEERS == 0:
                times, sizes = map(sorted, zip(*self._latest, strict=True))
                at = int(QUANTILE * (len(times) - 1))
                self._usual = times[at], sizes[at]

    def patience(self, size: int) -> float:
        """Return the seconds after which a request for so many bytes is a straggler."""
        seconds, usual_size = self._usual or (0, size)
        return max(SHORTEST_WAIT, FACTOR * seconds * max(1, size / usual_size))

    def allows(self, waited: float, size: int) -> bool:
        """Tell whether to hedge a request now, and if so take that out of the budget."""
        with self._lock:
            if not self._usual or self._budget < 1 or waited < self.patience(size):
                return False
            self._budget -= 1
            return True


class Attempts:
    """The tries of one read or write. They end `retry_seconds` after the first failure, or once `stopped` is done.

    A wait that a 429 asks for is never cut short by that deadline, and leaves other failures their full time.
    """

    def __init__(self, storage: Storage, stopped: Future[None] | None = None, hedging: Hedging | None = None) -> None:
        self.counts: Counter[str] = Counter()  # requests, retries, hedges and bytes
        self._storage, self._stopped, self._hedging = storage, stopped or Future(), hedging
        self._first_failure: float | None = None
        self._throttled_for = 0  # the seconds of such waits

    @property
    def failing_for(self) -> float:
        return 0 if self._first_failure is None else time.monotonic() - self._first_failure

    def run(self, request: Callable[[], Result], is_worth_retrying: Callable[[Exception], bool]) -> Result:
        """Return the result of the first try that has one, or raise the last one's error."""
        try:
            return request()  # nearly all do, and are spared the cost of setting tenacity up
        except Exception as error:
            self._first_failure, unjudged = time.monotonic(), [error]

        def attempt() -> Result:
            if unjudged:
                raise unjudged.pop()
            return request()

        return Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Exception) and is_worth_retrying(error)),
            stop=self._is_out_of_time,
            wait=self._pause,
            before_sleep=self._note_wait,
            sleep=self._sleep,
            reraise=True,
        )(attempt)

    def answer_to(
        self, send: Callable[[], Future[Result]], size: int | Callable[[], int], *, hedges: bool = True
    ) -> Result:
        """Send a request that moves about `size` bytes, and again if it straggles. The first answer ends the others.

        A size that takes a request of its own is a function, and is asked for only once the answer is late.
        """
        size, ask_size = (0, size) if callable(size) else (size, None)
        hedging = self._hedging if size and hedges else None
        # The sockets' time-outs miss a trickle. This limit grows with the wait, so that a slow link gets through.
        limit = 2 * (self._storage.timeout_seconds + self._down_for) + size / SLOWEST_RATE
        first = latest = time.monotonic()
        sent, count = {send(): first}, 1
        try:
            while (now := time.monotonic()) < first + limit:
                seconds = min(first + limit - now, hedging.patience(size) if hedging else limit)
                for request in self._wait_for(sent, seconds):
                    if request.exception() and len(sent) > 1:  # another may still be answered
                        del sent[request]
                        continue
                    answer: Result = request.result()
                    if hedging:
                        hedging.note(time.monotonic() - sent[request], size)
                    return answer
                if hedging and count < MOST_AT_ONCE and hedging.allows(time.monotonic() - latest, size):
                    latest = sent[send()] = time.monotonic()
                    count += 1
                    self.counts.update(requests=1, hedges=1)
                if ask_size:
                    limit, ask_size = limit + ask_size() / SLOWEST_RATE, None
            raise TimeoutError(f"no whole answer came in {limit:.0f} s")
        finally:
            for request in sent:
                request.cancel()

    @property
    def _down_for(self) -> float:
        return self.failing_for - self._throttled_for

    def _is_out_of_time(self, state: RetryCallState) -> bool:
        seconds = self._storage.retry_seconds
        if _patience_ended.done():
            return True
        if asked := _wait_asked_for(state):
            return self.failing_for >= seconds or asked > max(seconds, LONGEST_WAIT)
        return self._down_for >= seconds

    def _pause(self, state: RetryCallState) -> float:
        seconds = self._storage.retry_seconds
        return _wait_asked_for(state) or min(seconds * PAUSE(state) * JITTER.uniform(0.5, 1), seconds - self._down_for)

    def _note_wait(self, state: RetryCallState) -> None:
        self._throttled_for += _wait_asked_for(state)

    def _sleep(self, seconds: float) -> None:
        self._wait_for([_patience_ended], seconds)
        self.counts["retries"] += 1

    def _wait_for(self, futures: Iterable[Future[Any]], seconds: float) -> set[Future[Any]]:
        """Return those that are done."""
        done, _ = wait([*futures, self._stopped], seconds, FIRST_COMPLETED)
        if self._stopped.done():
            raise CancelledError
        return done


def _wait_asked_for(state: RetryCallState) -> int:
    error = state.outcome and state.outcome.exception()
    return answer_of(error).wait if isinstance(error, Exception) else 0
