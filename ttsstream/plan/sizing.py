"""How many utterances of a given length make a global batch, and how far they are padded."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.plan.options import PlanOptions, round_up
from ttsstream.plan.partition import Integers, best_edges
from ttsstream.plan.widths import Widths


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
    """A sizing, applied to a selection whose `histogram` counts the utterances of each length in frames.

    Under `batch.length_of` those frames are the planned lengths, and `widths` says what they are padded to.
    """

    def __init__(self, sizing: Sizing, histogram: NDArray[np.float64], widths: Widths | None = None) -> None:
        self.sizing, self._widths = sizing, widths
        self.lengths = np.flatnonzero(histogram)
        choices = np.unique(round_up(self.lengths, sizing.frame_multiple))
        self.fixed_lengths = best_edges(histogram, choices, sizing.max_shapes) if sizing.max_shapes else None

    def padded_frames(self, frames: Integers) -> Integers:
        """Return the most that a row takes of the budget, in a batch whose longest one has this many frames."""
        if self.fixed_lengths is not None:
            frames = self.fixed_lengths[np.searchsorted(self.fixed_lengths, frames)]
        if self._widths:
            return self._widths.of_rows(frames, self.sizing.frame_multiple)
        return np.asarray(round_up(frames, self.sizing.frame_multiple))

    def global_batch(self, frames: Integers) -> Integers:
        """Return the utterances in a step whose longest one may have this many frames."""
        batch_size, max_frames, slots, _, _ = self.sizing
        if max_frames is None:
            return np.full(len(frames), batch_size)
        rows = max_frames // self.padded_frames(frames)
        if self._widths and self.fixed_lengths is None:  # a row by itself is not padded to the widths of others
            rows = np.maximum(rows, frames <= max_frames)
        return np.asarray(rows.clip(max=batch_size or max_frames) * slots)
