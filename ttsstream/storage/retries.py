"""How long to keep trying, and how to stop."""

import random
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any

JITTER = random.SystemRandom()  # forked workers must not pause in step, nor draw from the trainer's generator
FIRST_PAUSE, LONGEST_PAUSE = 1 / 6000, 1 / 30  # of the deadline: 0.05 s and 10 s of five minutes


class Attempts:
    """The tries of one read or write. They end `seconds` after the first failure, or as soon as `stopped` is done."""

    def __init__(self, seconds: float, stopped: Future[None] | None = None) -> None:
        self.seconds = seconds
        self.counts: Counter[str] = Counter()  # requests, retries and bytes
        self._stopped = stopped or Future()
        self._first_failure: float | None = None
        self._pause = seconds * FIRST_PAUSE

    @property
    def failing_for(self) -> float:
        return 0 if self._first_failure is None else time.monotonic() - self._first_failure

    def back_off(self) -> bool:
        """Pause after a failure, and tell whether there is time for another try."""
        self._first_failure = self._first_failure or time.monotonic()
        left = self.seconds - self.failing_for
        if left <= 0:
            return False
        self.wait_for(Future(), min(left, self._pause * JITTER.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, self.seconds * LONGEST_PAUSE)
        self.counts["retries"] += 1
        return True

    def wait_for(self, future: Future[Any], seconds: float) -> None:
        wait([future, self._stopped], seconds, FIRST_COMPLETED)
        if self._stopped.done():
            raise CancelledError
