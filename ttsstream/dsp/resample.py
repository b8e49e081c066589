"""Audio at another rate: by soxr, as librosa does it, or by torchaudio's short windowed sinc."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel
from ttsstream.dsp.lanes import LANES, load, spread, store
from ttsstream.dsp.waveform import Waveform, resample, to_float
from ttsstream.format.records import samples_at
from ttsstream.recipe.model import Audio

ZEROS, ROLLOFF = 6, 0.99  # of the sinc: its crossings on each side, and its cut-off as a share of the lower Nyquist
SOXR_REACH = 256  # samples at the lower rate, beyond which its filter is below float32's rounding


def at_recipes_rate(
    audio: NDArray[Any], rate: int, settings: Audio, start: int = 0, count: int | None = None
) -> Waveform:
    """Return a clip of int16 or floats as ⌈samples · new rate / rate⌉ floats, or only `count` of those from `start` on.

    Only the part of the clip that they depend on is worked on.
    """
    count = samples_at(len(audio), rate, settings.sample_rate) - start if count is None else count
    old, new = (each // math.gcd(rate, settings.sample_rate) for each in (rate, settings.sample_rate))
    reach = math.ceil((SOXR_REACH if settings.resampler == "soxr" else ZEROS / ROLLOFF) * max(1, old / new))
    periods = max(0, start * old // new - reach) // old  # where both rates have a sample
    part = audio[periods * old : -(-(start + count) * old // new) + reach]
    part, start = to_float(part) if part.dtype == np.int16 else part, start - periods * new
    if settings.resampler == "sinc" and old != new:
        weights = _sinc_weights(old, new, reach)
        return _apply_sinc(np.pad(part, (reach, weights.shape[1])), weights, old, start, count)
    part = resample(part, rate, settings.sample_rate)[start : start + count]
    return part if len(part) == count else np.pad(part, (0, count - len(part)))  # soxr may give one fewer


def resample_for_storing(audio: Waveform, rate: int, settings: Audio) -> Waveform:
    """Return a whole clip as a conversion stores it, which has soxr's own length."""
    if settings.resampler == "soxr":
        return resample(audio, rate, settings.sample_rate)
    return at_recipes_rate(audio, rate, settings)


@lru_cache(maxsize=8)
def _sinc_weights(old: int, new: int, reach: int) -> NDArray[np.float32]:
    """Return [new, taps]: row m weighs the samples from ⌊m · old / new⌋ − reach on."""
    cutoff, taps = ROLLOFF * min(old, new), -(-(2 * reach + 1) // LANES) * LANES
    t = cutoff / old * (np.arange(taps) - reach - (np.arange(new) * old % new / new)[:, None])
    return np.asarray(cutoff / old * np.sinc(t) * np.cos(np.pi * t / (2 * ZEROS)) ** 2 * (abs(t) < ZEROS), np.float32)


@kernel
def _apply_sinc(audio: Waveform, weights: NDArray[np.float32], old: int, start: int, count: int) -> Waveform:
    """Return `count` resampled values from `start` on, each the dot product of the audio with a row of weights."""
    (new, taps), result = weights.shape, np.empty(count, np.float32)
    sums = np.empty(LANES * LANES, np.float32)
    phase, (at, rest) = start % new, divmod(start * old, new)
    whole, part = divmod(old, new)
    for first in range(0, count, LANES):
        for lane in range(min(LANES, count - first)):
            total = spread(0.0)
            for tap in range(0, taps, LANES):
                total = total + load(audio, at + tap) * load(weights, phase * taps + tap)
            store(sums, lane * LANES, total)
            phase, carry = (phase + 1) * (phase + 1 < new), int(rest + part >= new)
            at, rest = at + whole + carry, rest + part - carry * new
        for lane in range(min(LANES, count - first)):
            value = np.float32(0)
            for place in range(LANES):
                value += sums[np.uint64(lane * LANES + place)]
            result[np.uint64(first + lane)] = value
    return result
