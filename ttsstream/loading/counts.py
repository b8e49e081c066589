"""What it took to make each batch. The counts travel with it, so a loader's sums cover the batches handed out."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from ttsstream.layouts.marks import Marks

_latest = threading.local()  # a batch has no room for them, and a plain DataLoader must get nothing else


def note_counts(counts: Counter[str]) -> None:
    """Call just before yielding the batch that they belong to."""
    _latest.counts = dict(counts)


def with_counts(collate: Callable[[Any], Any], batch: Any) -> tuple[Any, dict[str, int], Marks | None]:
    """Collate a batch, and return it with its counts and its marks, which pinning would lose.

    It serves as the collate_fn, which the DataLoader calls right after it got the batch, in the same thread.
    """
    counts = _latest.__dict__.pop("counts", {})
    collated = collate(batch)
    return collated, counts, Marks.of(collated)
