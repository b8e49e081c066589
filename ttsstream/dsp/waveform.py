"""Mono audio: its two number types, and its rate."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

Waveform = NDArray[np.float32]  # mono, in [-1, 1]
FULL_SCALE_GAIN = 1 / 32768  # of int16


def to_float(audio: NDArray[Any], gain: float = FULL_SCALE_GAIN) -> Waveform:
    return np.asarray(np.multiply(audio, gain, dtype=np.float32))


def as_floats(audio: NDArray[Any]) -> Waveform:
    """Return int16 samples as floats with full scale at 1. Floats are returned as they are, without a copy."""
    return to_float(audio) if audio.dtype == np.int16 else audio


def to_int16(audio: Waveform) -> NDArray[np.int16]:
    scaled = audio * 32768
    return np.asarray(np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled), np.int16)


def resample(audio: Waveform, old_rate: float, new_rate: float) -> Waveform:
    # In float32, because soxr would dither int16.
    return audio if old_rate == new_rate else np.asarray(soxr.resample(audio, old_rate, new_rate, quality="HQ"))
