"""The most likely path through pYIN's states, using that pitch moves only within a narrow band per frame."""

import math

import numpy as np
from numpy.typing import NDArray

from ttsstream.features.jit import kernel

LOG_STAY, LOG_SWITCH = math.log(0.99), math.log(0.01)  # between voiced and unvoiced
# librosa adds the smallest float to every probability, so the impossible, such as a jump out of the band, has a price.
LOG_ZERO = float(np.log(np.finfo(np.float64).tiny))
LANES = 32  # loops over a multiple of this many numbers run in whole vectors


@kernel
def most_likely_states(
    scores: NDArray[np.float64], log_triangle: NDArray[np.float64], log_totals: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return each frame's state: its bin if voiced, else its bin plus the number of bins.

    `scores` [frames, 2, bins] holds the voiced and the unvoiced states' log probabilities, and is overwritten with
    the best paths'. A move by d bins from bin k has the log probability log_triangle[reach + d] − log_totals[k].
    """
    frames, _, bins = scores.shape
    reach = len(log_triangle) // 2
    width = -(-bins // LANES) * LANES
    leaving, arriving = np.full(width + 2 * reach, -np.inf), np.empty(width)
    jumps, lanes = np.empty(frames), np.empty(LANES)  # the score of leaving each frame by a jump
    for t in range(1, frames):
        jumps[t - 1] = jump = _highest(scores[t - 1].ravel(), lanes) + LOG_ZERO
        # A voiced state without a trough loses to its unvoiced twin, unless that is impossible too.
        troughs_only = scores[t, 1, 0] > LOG_ZERO / 2
        for voicing in range(2):
            same, other, here = scores[t - 1, voicing], scores[t - 1, 1 - voicing], scores[t, voicing]
            inner = leaving[reach:]
            for k in range(bins):
                inner[k] = max(same[k] + LOG_STAY, other[k] + LOG_SWITCH) - log_totals[k]
            if voicing == 0 and troughs_only:
                _arrive_at_troughs(leaving, log_triangle, jump, here)
            else:
                _arrive_everywhere(leaving, log_triangle, jump, arriving)
                for k in range(bins):
                    here[k] += arriving[k]

    # Keeping pointers would stop the pass above from vectorizing, so the way back finds each step again.
    states = np.full(frames, -1)
    states[-1] = scores[-1].argmax()
    for t in range(frames - 2, -1, -1):
        next_voicing, next_bin = divmod(states[t + 1], bins)
        best = jumps[t]
        for voicing in range(2):
            switch = LOG_STAY if voicing == next_voicing else LOG_SWITCH
            for k in range(max(0, next_bin - reach), min(bins, next_bin + reach + 1)):
                score = scores[t, voicing, k] + switch - log_totals[k] + log_triangle[reach + next_bin - k]
                if score > best:
                    best, states[t] = score, voicing * bins + k
        if states[t] < 0:
            states[t] = scores[t].argmax()
    return states


@kernel
def _arrive_everywhere(
    leaving: NDArray[np.float64], log_triangle: NDArray[np.float64], jump: float, out: NDArray[np.float64]
) -> None:
    reach = len(log_triangle) // 2
    out.fill(jump)
    for step in range(reach + 1):
        below, above, cost = leaving[reach - step :], leaving[reach + step :], log_triangle[reach + step]
        for k in range(len(out)):
            out[k] = max(out[k], max(below[k], above[k]) + cost)


@kernel
def _arrive_at_troughs(
    leaving: NDArray[np.float64], log_triangle: NDArray[np.float64], jump: float, scores: NDArray[np.float64]
) -> None:
    for k in range(len(scores)):
        if scores[k] > LOG_ZERO:
            best, band = jump, leaving[k:]
            for step in range(len(log_triangle)):
                best = max(best, band[step] + log_triangle[step])
            scores[k] += best
        else:
            scores[k] = -np.inf


@kernel
def _highest(scores: NDArray[np.float64], lanes: NDArray[np.float64]) -> float:
    """The maximum, taken lane by lane: a single running maximum would not vectorize."""
    lanes.fill(-np.inf)
    for start in range(0, len(scores), len(lanes)):
        part = scores[start : start + len(lanes)]
        for k in range(len(part)):
            lanes[k] = max(lanes[k], part[k])
    return float(lanes.max())
