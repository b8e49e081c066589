"""What a batch's rows are padded to under `batch.length_of`, where each array is padded to its own longest row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ttsstream.plan.options import Shapes, round_up
from ttsstream.plan.partition import Integers

LENGTH = "length "  # begins the field of a record that has the length of one term. "length" has their weighted sum
TEXTS = ("text", "reference_text")  # the terms that are padded as tokens, and not as frames


def weighted_sum(lengths: Mapping[str, Any], weights: Mapping[str, float]) -> Integers:
    """Return the weighted sum of arrays of lengths, rounded up, and at least 1."""
    total = sum(lengths[name] * np.float64(weight) for name, weight in weights.items())
    # A weight such as 1 / 7 is not exact, which must not cost a whole token.
    return np.asarray(np.ceil(total - 1e-6).clip(min=1), np.int64)


def multiple_of(name: str, shapes: Shapes) -> int:
    """Return what a term is padded to a multiple of."""
    return shapes.token_multiple if name in TEXTS else shapes.frame_multiple


def padded_sum(lengths: Mapping[str, Any], weights: Mapping[str, float], shapes: Shapes) -> Integers:
    """Return the weighted sum of lengths that are each padded to their multiple."""
    return weighted_sum({name: round_up(lengths[name], multiple_of(name, shapes)) for name in weights}, weights)


@dataclass(frozen=True)
class Widths:
    """The longest text and the longest codes may be in different rows, so a batch can be wider than any of its rows."""

    weights: Mapping[str, float]
    longest: Mapping[str, Integers]  # of each term, at [n]: among the utterances whose planned length is at most n
    shapes: Shapes

    def of_terms(self, lengths: Any, frame_multiple: int) -> dict[str, Any]:
        """Return the most that each term is padded to, in batches of utterances with up to these planned lengths."""
        shapes, widths = replace(self.shapes, frame_multiple=frame_multiple), {}  # a state may have had another
        for name, longest in self.longest.items():
            least = (shapes.max_tokens or 0) if name in TEXTS else 0
            widths[name] = round_up(np.maximum(longest.take(lengths, mode="clip"), least), multiple_of(name, shapes))
        return widths

    def of_rows(self, lengths: Any, frame_multiple: int) -> Integers:
        """Return what a row of such a batch takes of the budget, at most."""
        return weighted_sum(self.of_terms(lengths, frame_multiple), self.weights)
