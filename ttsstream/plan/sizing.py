"""How many utterances of a given length make a global batch, and how far they are padded."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.plan.options import PlanOptions

Integers = NDArray[np.int64]
MAX_CANDIDATES = 512


class Sizing(NamedTuple):
    """The options that decide the global batches, in a form that is equal for layouts that give the same ones."""

    batch_size: int | None
    max_frames: int | None
    slots: int
    frame_multiple: int
    max_shapes: int | None

    @classmethod
    def of(cls, options: PlanOptions) -> "Sizing":
        shapes = options.shapes
        if options.max_frames is None and options.batch_size:
            multiple = shapes.frame_multiple if shapes.max_shapes else 1
            return cls(options.batch_size * options.slots, None, 1, multiple, shapes.max_shapes)
        return cls(options.batch_size, options.max_frames, options.slots, shapes.frame_multiple, shapes.max_shapes)


class Sizer:
    """A sizing, applied to a selection whose `histogram` counts the utterances of each length in frames."""

    def __init__(self, sizing: Sizing, histogram: NDArray[np.float64]) -> None:
        self.sizing = sizing
        self.rungs = _ladder(histogram, sizing.max_shapes, sizing.frame_multiple) if sizing.max_shapes else None

    def padded(self, frames: Integers) -> Integers:
        if self.rungs is None:
            return np.asarray(round_up(frames, self.sizing.frame_multiple))
        return self.rungs[np.searchsorted(self.rungs, frames)]

    def global_batch(self, frames: Integers) -> Integers:
        """Return the utterances in a step whose longest one may have this many frames."""
        batch_size, max_frames, slots, _, _ = self.sizing
        if max_frames is None:
            return np.full(len(frames), batch_size)
        return np.asarray((max_frames // self.padded(frames)).clip(max=batch_size or max_frames) * slots)


def round_up(value: Any, multiple: int) -> Any:
    return -(-value // multiple) * multiple


def _ladder(histogram: NDArray[np.float64], count: int, multiple: int) -> Integers:
    """Return at most `count` lengths such that padding each utterance to the next of them adds the fewest frames."""
    lengths = np.unique(round_up(np.flatnonzero(histogram), multiple))
    lengths = lengths[:: -1 - len(lengths) // MAX_CANDIDATES][::-1]
    covered = np.r_[0, np.cumsum(histogram)[lengths.clip(max=len(histogram) - 1)]]
    # price[i, j]: the frames of the utterances above candidate i and up to candidate j, all padded to j.
    price = (covered[None, :] - covered[:, None]) * np.r_[0, lengths]
    price[np.tril_indices(len(price), -1)] = np.inf
    best, choices = price[0], []
    for _ in range(count - 1):
        totals = best[:, None] + price
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    chosen = [len(lengths)]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return np.asarray(lengths[np.setdiff1d(chosen, [0]) - 1], np.int64)
