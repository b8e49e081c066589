"""pYIN (Mauch and Dixon 2014) with librosa's thresholds and transitions, compiled."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel
from ttsstream.dsp.viterbi import UNIT, ZERO, most_likely_states
from ttsstream.dsp.waveform import Waveform, resample
from ttsstream.dsp.yin import TINY, normalized_differences
from ttsstream.errors import SettingsError
from ttsstream.recipe.model import F0, Recipe

BINS_PER_OCTAVE = 120
OCTAVES_PER_SECOND = 35.92  # the fastest glide
THRESHOLDS = 100  # 0.01, 0.02, ..., 1
# The weight of the first n thresholds together: the distribution function of Beta(2, 18).
WEIGHT_BELOW = np.array([1 - (1 - x) ** 18 * (1 + 18 * x) for x in np.linspace(0, 1, THRESHOLDS + 1)])
TROUGH_DECAY = math.exp(-2)  # each further trough under a threshold is this much less likely
# What the first of 1, 2, ... troughs under a threshold gets of its weight. From 20 on, floats see no change.
FIRST_SHARE = np.array([(1 - TROUGH_DECAY) / (1 - TROUGH_DECAY**n) for n in range(1, 21)])
NO_TROUGH_SHARE = 0.01


def pitch_of(audio: Waveform, recipe: Recipe) -> NDArray[np.float32]:
    """Return [2, frames]: f0 in Hz with 0 where unvoiced, and the probability of voicing."""
    rate, mel = recipe.audio.sample_rate, recipe.mel
    most = max(1, rate // (recipe.f0.min_rate or rate))
    factor = next(k for k in range(most, 0, -1) if not (rate % k or mel.n_fft % (2 * k) or mel.hop_length % k))
    frame, hop = mel.n_fft // factor, mel.hop_length // factor
    centred = audio[mel.n_fft // 2 - mel.margin :]  # so that the frames' middles are the mel's
    track = track_pitch(resample(centred, factor, 1), rate // factor, recipe.f0, frame_length=frame, hop_length=hop)
    return fit_frames(track, recipe.frames(len(audio)))


def fit_frames(track: NDArray[Any], frames: int) -> NDArray[Any]:
    """Cut the last axis to this length, or fill it up with zeros."""
    fitted = np.zeros((*track.shape[:-1], frames), track.dtype)  # several times as fast as `np.pad`
    fitted[..., : track.shape[-1]] = track[..., :frames]
    return fitted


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
    scores = np.empty((frames, 2, bins), np.int32)  # voiced states, then unvoiced ones
    track = np.empty((2, frames), np.float32)

    start = 0
    for block in normalized_differences(
        audio, flavor=settings.flavor, frame_length=frame_length, hop_length=hop_length, longest_lag=longest_lag
    ):
        span = slice(start, start + len(block))
        _observe(block, shortest_lag, sample_rate / settings.fmin, scores[span], track[1, span])
        start = span.stop
    if settings.flavor != "0.11":
        scores[0, 0] += ZERO + round(UNIT * math.log(bins))  # these releases start unvoiced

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
    scores: NDArray[np.int32],
    p_voiced: NDArray[np.float32],
) -> None:
    """Fill in each frame's score for every state, and its probability of being voiced."""
    bins, lags = scores.shape[2], differences.shape[1]
    troughs, chances = np.empty(lags, np.int64), np.empty(lags)
    room, shares = np.empty((3, THRESHOLDS + 1), np.int64), np.empty(THRESHOLDS)
    for t in range(len(differences)):
        curve, voiced = differences[t, shortest_lag:], scores[t, 0]
        count = _find_troughs(curve, troughs)
        _weigh_troughs(curve, troughs[:count], room, shares, chances)
        voiced.fill(ZERO)
        total, last_bin = 0.0, bins
        for i in range(count - 1, -1, -1):
            if chances[i] > 0:
                period = shortest_lag + troughs[i] + _parabolic_shift(curve, troughs[i])
                pitch_bin = max(0, int(np.rint(BINS_PER_OCTAVE * np.log2(lowest_period / period))))
                if pitch_bin < bins and pitch_bin != last_bin:  # librosa keeps only the longest period in a bin
                    voiced[pitch_bin], last_bin = _score(chances[i]), pitch_bin
                    total += chances[i]
        p_voiced[t] = total = min(total, 1.0)
        scores[t, 1].fill(_score((1 - total) / bins))


@kernel
def _score(probability: float) -> int:
    return int(np.rint(UNIT * np.log(probability + TINY)))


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
    room: NDArray[np.int64],
    shares: NDArray[np.float64],
    chances: NDArray[np.float64],
) -> None:
    """Share each threshold's weight among the troughs below it, the shortest period first, into `chances`.

    `room` and `shares` are to work in: allocating them for each frame would double the time.
    """
    counts, firsts, run_of = room[0], room[1], room[2]  # troughs by level, first levels by run, and runs by level
    counts.fill(0)
    deepest = 0
    for i in range(len(troughs)):
        counts[_level(curve[troughs[i]])] += 1
        deepest = i if curve[troughs[i]] < curve[troughs[deepest]] else deepest
    runs = 0  # thresholds with the same troughs below them form a run, and are weighed together
    for level in range(THRESHOLDS + 1):
        firsts[runs], run_of[level] = level, runs
        runs += int(counts[level] > 0)
    runs, below = run_of[THRESHOLDS], 0  # troughs that miss every threshold start no run
    for run in range(runs):
        below += counts[firsts[run]]
        weight = WEIGHT_BELOW[firsts[run + 1]] - WEIGHT_BELOW[firsts[run]]
        shares[run] = weight * FIRST_SHARE[min(below, len(FIRST_SHARE)) - 1]
    for i in range(len(troughs)):
        chance = NO_TROUGH_SHARE * WEIGHT_BELOW[firsts[0]] if i == deepest else 0.0
        above = shares[run_of[_level(curve[troughs[i]])] : runs]
        for run in range(len(above)):
            chance += above[run]
            above[run] *= TROUGH_DECAY
        chances[i] = chance


@kernel
def _level(height: float) -> int:
    """Return the number of thresholds that a trough misses."""
    return int(min(max(height, 0.0), 1.0) * THRESHOLDS)


@kernel
def _parabolic_shift(curve: NDArray[np.float64], i: int) -> float:
    if i == 0 or i == len(curve) - 1:
        return 0.0
    bend, slope = curve[i + 1] + curve[i - 1] - 2 * curve[i], (curve[i + 1] - curve[i - 1]) / 2
    return float(-slope / bend) if abs(slope) < abs(bend) else 0.0
