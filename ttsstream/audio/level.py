"""A clip's level, and the silence at its ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.waveform import FULL_SCALE_GAIN, Waveform
from ttsstream.recipe.model import Audio

BLOCK_SECONDS = 0.01


def random_peak(settings: Audio, key: int) -> float:
    """Draw from `random_peak_db`, in hundredths of a decibel."""
    low, high = settings.random_peak_db or (0, 0)
    return float(10 ** (round(low + (high - low) * key / 2**64, 2) / 20))


def measure_peak(audio: NDArray[Any]) -> float:
    return max(float(audio.max(initial=0)), -float(audio.min(initial=0)))


def level_gain(audio: NDArray[Any], settings: Audio, target_peak: float | None = None) -> float:
    """Return the factor that brings floats or int16 to the recipe's peak, or to its RMS as far as full scale allows."""
    target_peak = target_peak or settings.peak
    wants_level = target_peak or settings.rms_db
    own_peak = measure_peak(audio) if wants_level else 0
    if not own_peak:  # no level is wanted, or the clip is silent
        return FULL_SCALE_GAIN if audio.dtype == np.int16 else 1.0
    gain = (target_peak or 1) / own_peak
    if settings.rms_db:
        gain = min(gain, 10 ** (settings.rms_db / 20) / float(np.sqrt(np.mean(np.square(audio, dtype=np.float64)))))
    return gain


def sounding(audio: Waveform, sample_rate: int, below_db: float) -> tuple[int, int]:
    """Return the start and end, in samples, of the part between the first and last 10 ms that are not silent."""
    block = round(BLOCK_SECONDS * sample_rate)
    power = np.add.reduceat(np.square(audio), np.arange(0, len(audio), block))
    loud = np.flatnonzero(power >= power.max() * 10 ** (-below_db / 10))
    return int(loud[0]) * block, min(len(audio), int(loud[-1] + 1) * block)


def trimmed_span(audio: Waveform, settings: Audio) -> slice:
    if not settings.trim_db or not len(audio):
        return slice(0, len(audio))
    start, end = sounding(audio, settings.sample_rate, settings.trim_db)
    margin = round(settings.trim_margin * settings.sample_rate)
    return slice(max(0, start - margin), min(len(audio), end + margin))
