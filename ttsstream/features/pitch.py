"""pYIN (Mauch and Dixon 2014) with librosa's thresholds and transitions, compiled."""

import math

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import SettingsError
from ttsstream.features.jit import kernel
from ttsstream.features.viterbi import LOG_ZERO, most_likely_states
from ttsstream.features.yin import TINY, normalized_differences
from ttsstream.recipe.model import F0

BINS_PER_OCTAVE = 120
OCTAVES_PER_SECOND = 35.92  # the fastest glide
THRESHOLDS = 100  # 0.01, 0.02, ..., 1
# The weight of the first n thresholds together: the distribution function of Beta(2, 18).
WEIGHT_BELOW = np.array([1 - (1 - x) ** 18 * (1 + 18 * x) for x in np.linspace(0, 1, THRESHOLDS + 1)])
TROUGH_DECAY = math.exp(-2)  # each further trough under a threshold is this much less likely
NO_TROUGH_SHARE = 0.01


def track_pitch(
    audio: NDArray[np.float32], sample_rate: int, settings: F0, *, frame_length: int, hop_length: int
) -> NDArray[np.float32]:
    """Return [2, 1 + samples // hop_length]: f0 in Hz with 0 where unvoiced, and the probability of voicing."""
    shortest_lag = int(sample_rate / settings.fmax)
    longest_lag = settings.longest_lag(sample_rate, frame_length)
    if longest_lag < shortest_lag + 2 or sample_rate / settings.fmin >= frame_length - 1:
        raise SettingsError(
            f"f0 cannot be tracked from {settings.fmin:g} to {settings.fmax:g} Hz in frames of {frame_length} samples "
            f"at {sample_rate} Hz. Use a wider range with f0.fmin above {2 * sample_rate / frame_length:.0f}, "
            f"or a mel.n_fft above {2 * sample_rate / settings.fmin:.0f}."
        )
    bins = int(BINS_PER_OCTAVE * math.log2(settings.fmax / settings.fmin)) + 1
    frames = 1 + len(audio) // hop_length
    scores = np.empty((frames, 2, bins))  # voiced states, then unvoiced ones
    track = np.empty((2, frames), np.float32)

    start = 0
    for block in normalized_differences(
        audio, flavor=settings.flavor, frame_length=frame_length, hop_length=hop_length, longest_lag=longest_lag
    ):
        span = slice(start, start + len(block))
        _observe(block, shortest_lag, sample_rate / settings.fmin, scores[span], track[1, span])
        start = span.stop
    if settings.flavor != "0.11":
        scores[0, 0] += LOG_ZERO + math.log(bins)  # these releases start unvoiced

    reach = round(OCTAVES_PER_SECOND * 12 * hop_length / sample_rate) * (BINS_PER_OCTAVE // 12) // 2
    triangle = reach + 1.0 - np.abs(np.arange(-reach, reach + 1))
    totals = np.convolve(np.ones(bins), triangle)[reach : reach + bins]  # smaller where the range's ends cut it
    states = most_likely_states(scores, np.log(triangle), np.log(totals))
    track[0] = np.where(states < bins, settings.fmin * 2 ** (states / BINS_PER_OCTAVE), 0)
    return track


@kernel
def _observe(
    differences: NDArray[np.float64],
    shortest_lag: int,
    lowest_period: float,
    scores: NDArray[np.float64],
    p_voiced: NDArray[np.float32],
) -> None:
    """Fill in each frame's log probability of every state, and its probability of being voiced."""
    bins, lags = scores.shape[2], differences.shape[1]
    troughs, levels, order = np.empty(lags, np.int64), np.empty(lags, np.int64), np.empty(lags, np.int64)
    chances, decays = np.empty(lags), np.empty(lags)
    for t in range(len(differences)):
        curve, voiced = differences[t, shortest_lag:], scores[t, 0]
        count = _find_troughs(curve, troughs)
        _weigh_troughs(curve, troughs[:count], levels, order, decays, chances)
        voiced.fill(LOG_ZERO)
        total, last_bin = 0.0, bins
        for i in range(count - 1, -1, -1):
            if chances[i] > 0:
                period = shortest_lag + troughs[i] + _parabolic_shift(curve, troughs[i])
                pitch_bin = max(0, int(np.rint(BINS_PER_OCTAVE * np.log2(lowest_period / period))))
                if pitch_bin < bins and pitch_bin != last_bin:  # librosa keeps only the longest period in a bin
                    voiced[pitch_bin], last_bin = np.log(chances[i] + TINY), pitch_bin
                    total += chances[i]
        p_voiced[t] = total = min(total, 1.0)
        scores[t, 1].fill(np.log((1 - total) / bins + TINY))


@kernel
def _find_troughs(curve: NDArray[np.float64], found: NDArray[np.int64]) -> int:
    """Put the local minima into `found`, and return their number."""
    found[0] = 0
    count, last = int(curve[0] < curve[1]), len(curve) - 1
    for i in range(last - 1):
        found[count] = i + 1
        count += int(curve[i + 1] < curve[i]) & int(curve[i + 1] <= curve[i + 2])
    found[count] = last
    return count + int(curve[last] < curve[last - 1])


@kernel
def _weigh_troughs(
    curve: NDArray[np.float64],
    troughs: NDArray[np.int64],
    levels: NDArray[np.int64],
    order: NDArray[np.int64],
    decays: NDArray[np.float64],
    chances: NDArray[np.float64],
) -> None:
    """Share each threshold's weight among the troughs below it, the shortest period first, into `chances`.

    `levels`, `order` and `decays` are room to work in: allocating them for each frame would double the time.
    """
    count, candidates, deepest = len(troughs), 0, 0
    for i in range(count):
        height = curve[troughs[i]]
        chances[i] = decays[i] = 0
        deepest = i if height < curve[troughs[deepest]] else deepest
        if height < 1:  # sort it in, by the number of thresholds that it misses
            level, place = int(max(height, 0.0) * THRESHOLDS), candidates
            while place > 0 and levels[place - 1] > level:
                levels[place], order[place] = levels[place - 1], order[place - 1]
                place -= 1
            levels[place], order[place] = level, i
            candidates += 1
    levels[candidates] = THRESHOLDS
    chances[deepest] = NO_TROUGH_SHARE * WEIGHT_BELOW[levels[0]]
    tail = 1.0
    for joined in range(candidates):  # raise the threshold, past one trough after another
        newcomer, earlier = order[joined], 1.0
        for i in range(joined):
            behind = order[i] > newcomer
            decays[order[i]] *= TROUGH_DECAY if behind else 1.0
            earlier *= 1.0 if behind else TROUGH_DECAY
        decays[newcomer] = earlier
        tail *= TROUGH_DECAY
        share = (WEIGHT_BELOW[levels[joined + 1]] - WEIGHT_BELOW[levels[joined]]) * ((1 - TROUGH_DECAY) / (1 - tail))
        for i in range(count):
            chances[i] += share * decays[i]


@kernel
def _parabolic_shift(curve: NDArray[np.float64], i: int) -> float:
    if i == 0 or i == len(curve) - 1:
        return 0.0
    bend, slope = curve[i + 1] + curve[i - 1] - 2 * curve[i], (curve[i + 1] - curve[i - 1]) / 2
    return float(-slope / bend) if abs(slope) < abs(bend) else 0.0
