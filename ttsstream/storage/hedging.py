"""When to send a request a second time. The slowest request holds up its batch, and that batch holds up every rank."""

import threading
from collections import deque

PEERS, FEWEST_PEERS = 128, 8
QUANTILE, FACTOR = 0.9, 2  # a straggler takes twice as long as nine in ten of its peers
SHORTEST_WAIT = 0.05  # seconds; below that, it is as likely this process that was late
MOST_SAVED = 10  # hedges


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
