"""A clock for the retries, so that the number of tries before a deadline is the same on every machine."""

import concurrent.futures
import threading

from ttsstream.storage import retries

TICK = 1e-6  # seconds. A wait lasts a little longer than was asked, as a real one does


class RetryClock:
    """Stands in for the time in `retries`. Each thread's time passes only in pauses, and in waits that run out.

    A pause between two tries takes no real time. A wait for an answer is a real one.

    Attributes:
        pauses: The seconds of each pause, of all threads.
        after_pause: A function that a thread calls at the end of each pause.
    """

    def __init__(self, monkeypatch):
        self.pauses, self.after_pause = [], lambda: None
        self._own = threading.local()
        monkeypatch.setattr(retries, "time", self)
        monkeypatch.setattr(retries, "wait", self.wait)

    def monotonic(self):
        return getattr(self._own, "now", 0.0)

    def advance(self, seconds):
        self._own.now = self.monotonic() + seconds + TICK

    def wait(self, futures, seconds, until):
        is_pause = retries._patience_ended in futures
        outcome = concurrent.futures.wait(futures, 0 if is_pause else seconds, until)
        if not outcome.done:
            self.advance(seconds)
        if is_pause:
            self.pauses.append(seconds)
            self.after_pause()
        return outcome
