"""The most likely path through pYIN's states, using that pitch moves only within a narrow band per frame.

A score is a log probability as a whole number of millionths. Twice as many fit in a vector as of float64, their sums
are exact, and the compiler may take their maximum in any order, which it may not with floats. numba adds in
int64, so sums in the inner loops are cast back to keep the vectors narrow.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel

UNIT = 1e6  # int32 then reaches down to −2,147, well below LOWEST
STAY, SWITCH = round(UNIT * math.log(0.99)), round(UNIT * math.log(0.01))  # between voiced and unvoiced
# librosa adds the smallest float to every probability, so the impossible, such as a jump out of the band, has a price.
ZERO = round(UNIT * math.log(np.finfo(np.float64).tiny))
LOWEST = 2 * ZERO  # of a jump to an impossible state
UNROLLED = 32  # loops over a multiple of this many numbers run in whole vectors


def most_likely_states(
    scores: NDArray[np.int32], log_triangle: NDArray[np.float64], log_totals: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return each frame's state: its bin if voiced, else its bin plus the number of bins.

    `scores` [frames, 2, bins] holds the voiced and the unvoiced states' scores, and is overwritten with the best
    paths'. A move by d bins from bin k has the log probability log_triangle[reach + d] − log_totals[k].
    """
    triangle, totals = (np.rint(UNIT * logs).astype(np.int32) for logs in (log_triangle, log_totals))
    return _trace_back(scores, triangle, totals, _score_paths(scores, triangle, totals))


@kernel
def _score_paths(
    scores: NDArray[np.int32], triangle: NDArray[np.int32], totals: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Add the best way there to each state's score, and return each frame's peak, from which the next one counts."""
    frames, _, bins = scores.shape
    reach, width = len(triangle) // 2, -(-bins // UNROLLED) * UNROLLED
    leaving, arriving = np.full(width + 2 * reach, LOWEST, np.int32), np.empty(width, np.int32)
    peaks, inner = np.empty(frames, np.int32), leaving[reach:]
    peaks[0] = _highest(scores[0])
    for t in range(1, frames):
        # A voiced state without a trough loses to its unvoiced twin, unless that is impossible too.
        troughs_only, peak = scores[t, 1, 0] > ZERO // 2, peaks[t - 1]
        for voicing in range(2):
            same, other, here = scores[t - 1, voicing], scores[t - 1, 1 - voicing], scores[t, voicing]
            for k in range(bins):
                inner[k] = max(np.int32(same[k] + STAY), np.int32(other[k] + SWITCH)) - totals[k] - peak
            if voicing == 0 and troughs_only:
                _arrive_at_troughs(leaving, triangle, here)
            else:
                _arrive_everywhere(leaving, triangle, arriving)
                for k in range(bins):
                    here[k] += arriving[k]
        peaks[t] = _highest(scores[t])
    return peaks


@kernel
def _trace_back(
    scores: NDArray[np.int32], triangle: NDArray[np.int32], totals: NDArray[np.int32], peaks: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Find each step of the best path again: keeping pointers would stop the way there from vectorizing."""
    frames, _, bins = scores.shape
    reach, states = len(triangle) // 2, np.full(frames, -1)
    states[-1] = scores[-1].argmax()
    for t in range(frames - 2, -1, -1):
        next_voicing, next_bin = divmod(states[t + 1], bins)
        best = peaks[t] + ZERO
        for voicing in range(2):
            switch = STAY if voicing == next_voicing else SWITCH
            for k in range(max(0, next_bin - reach), min(bins, next_bin + reach + 1)):
                score = scores[t, voicing, k] + switch - totals[k] + triangle[reach + next_bin - k]
                if score > best:
                    best, states[t] = score, voicing * bins + k
        if states[t] < 0:
            states[t] = scores[t].argmax()
    return states


@kernel
def _arrive_everywhere(leaving: NDArray[np.int32], triangle: NDArray[np.int32], out: NDArray[np.int32]) -> None:
    reach = len(triangle) // 2
    out.fill(ZERO)  # a jump from the last frame's best state
    for step in range(reach + 1):
        below, above, cost = leaving[reach - step :], leaving[reach + step :], triangle[reach + step]
        for k in range(len(out)):
            out[k] = max(out[k], np.int32(max(below[k], above[k]) + cost))


@kernel
def _arrive_at_troughs(leaving: NDArray[np.int32], triangle: NDArray[np.int32], scores: NDArray[np.int32]) -> None:
    for k in range(len(scores)):
        if scores[k] > ZERO:
            best, band = np.int32(ZERO), leaving[k:]
            for step in range(len(triangle)):
                best = max(best, np.int32(band[step] + triangle[step]))
            scores[k] += best
        else:
            scores[k] = LOWEST


@kernel
def _highest(scores: NDArray[np.int32]) -> np.int32:
    best = np.int32(LOWEST)
    for score in scores.ravel():
        best = max(best, score)
    return best
