"""A clip's level, and the silence at its ends."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.waveform import FULL_SCALE_GAIN, Waveform
from ttsstream.recipe.model import Audio

BLOCK_SECONDS = 0.01


class Level(NamedTuple):
    """How loud a whole clip is, with full scale at 1."""

    peak: float
    rms: float


def random_peak(settings: Audio, key: int) -> float:
    """Draw from `random_peak_db`, in hundredths of a decibel."""
    low, high = settings.random_peak_db or (0, 0)
    return float(10 ** (round(low + (high - low) * key / 2**64, 2) / 20))


def measure_peak(audio: NDArray[Any]) -> float:
    return max(float(audio.max(initial=0)), -float(audio.min(initial=0)))


def measure_rms(audio: NDArray[Any]) -> float:
    """Return the root mean square of the samples, in their own units: up to 32,768 for int16, and 1 for floats.

    NumPy sums in pairs, which is exact enough and the same on every CPU.
    """
    return math.sqrt(float(np.square(audio, dtype=np.float32).sum()) / max(len(audio), 1))


def level_gain(audio: NDArray[Any], settings: Audio, target_peak: float | None = None) -> float:
    """Return the factor that brings a clip to the recipe's peak, or to its RMS as far as full scale allows.

    The clip is int16 or floats, and the factor is for its samples with full scale at 1.
    """
    scale = full_scale_gain(audio)
    level = Level(measure_peak(audio) * scale, measure_rms(audio) * scale if settings.rms_db else 0)
    return gain_from(level, settings, target_peak)


def gain_from(level: Level, settings: Audio, target_peak: float | None = None) -> float:
    """Return what `level_gain` would for a clip at this level."""
    if not level.peak:  # the clip is silent
        return 1.0
    gain = (target_peak or settings.peak or 1) / level.peak
    return min(gain, 10 ** (settings.rms_db / 20) / level.rms) if settings.rms_db else gain


def full_scale_gain(audio: NDArray[Any]) -> float:
    """Return the factor from int16 or floats to floats with full scale at 1."""
    return FULL_SCALE_GAIN if audio.dtype == np.int16 else 1.0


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
