"""What it took to make each batch. The counts travel with it, so a loader's sums cover the batches handed out."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from ttsstream.layouts.marks import Marks

NAMES = (
    "batches",
    "utterances",
    "frames",
    "bytes",
    "requests",
    "retries",
    "hedges",
    "cache_hits",
    "skips",
    "failed_augmentations",
    "self_references",
)
_latest = threading.local()  # a batch has no room for them, and a plain DataLoader must get nothing else


def note_counts(counts: Counter[str]) -> None:
    """Call just before yielding the batch that they belong to."""
    _latest.counts = dict(counts)


def with_counts(collate: Callable[[Any], Any], batch: Any) -> tuple[Any, dict[str, int], Marks | None]:
    """A collate_fn: the DataLoader calls it right after it got the batch, in the same thread.

    The batch's marks go beside it too, because pinning makes new tensors.
    """
    counts = _latest.__dict__.pop("counts", {})
    collated = collate(batch)
    return collated, counts, Marks.of(collated)


def summary(totals: Counter[str], wait_seconds: float) -> dict[str, float]:
    padding = 1 - totals["frames"] / totals["padded_frames"] if totals["padded_frames"] else 0.0
    return {name: totals[name] for name in NAMES} | {"padding": padding, "wait_seconds": wait_seconds}
