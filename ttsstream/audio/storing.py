"""A recording as a dataset holds it. A conversion stores this, and a dataset in place makes it on each reading."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.level import level_gain, measure_peak, trimmed_span
from ttsstream.dsp.resample import resample_for_storing
from ttsstream.dsp.waveform import Waveform, to_float, to_int16
from ttsstream.recipe.model import MAX_RATE, MIN_RATE, Audio

GAIN = "gain"  # in a sample's JSON: the factor by which the stored samples are louder than the recording
LARGEST_SAMPLE = 32767 / 32768


class Stored(NamedTuple):
    """A clip's mono samples, with what was done to them."""

    samples: NDArray[Any]  # int16, or float32 if they were not rounded
    rate: int
    was_trimmed: bool = False
    was_scaled_down: bool = False  # because it went over full scale
    gain: float = 1.0  # that brought it to the recipe's level before it was rounded
    start: int = 0  # the samples that trimming has taken from its beginning
    peak: float = 0  # before it was scaled down or levelled

    @property
    def details(self) -> dict[str, float]:
        """What its sample's JSON must say of it."""
        return {} if self.gain == 1 else {GAIN: self.gain}


def storable_rate(rate: int) -> int:
    return min(max(rate, MIN_RATE), MAX_RATE)


def as_stored(
    audio: NDArray[Any],
    rate: int,
    settings: Audio,
    *,
    at_own_rate: bool,
    trims: bool = True,
    rounds: bool = True,
    frame_step: Fraction | None = None,
) -> Stored:
    """Return a recording as a dataset holds it: resampled unless it stays `at_own_rate`, trimmed, and rounded.

    Leave `rounds` on only for a clip that will be written as 16-bit samples. With a `frame_step`, trimmed audio
    begins on a multiple of that many seconds.
    """
    if at_own_rate:
        settings = settings.model_copy(update={"sample_rate": storable_rate(rate)})
    whole = resample_for_storing(audio, rate, settings)
    kept = trimmed_span(whole, settings) if trims else slice(0, len(whole))
    if frame_step:
        step = frame_step * settings.sample_rate
        kept = slice(round(kept.start // step * step), kept.stop)
    audio = whole[kept]
    peak = measure_peak(audio)
    scale, gain = scale_for(peak), 1.0
    samples: NDArray[Any] = audio if scale == 1 else audio * np.float32(scale)
    if rounds:
        samples, gain = round_to_16_bits(samples, settings)
    return Stored(samples, settings.sample_rate, len(audio) < len(whole), scale < 1, gain, kept.start, peak)


def scale_for(peak: float) -> float:
    """Return the factor that brings a clip with this peak within full scale. It is 1 for one that is."""
    return LARGEST_SAMPLE / peak if peak > 1 + 0.5 / 32768 else 1.0


def round_to_16_bits(audio: Waveform, settings: Audio) -> tuple[NDArray[np.int16], float]:
    """Return the samples, and the gain that they were given first, so that a quiet clip loses little by rounding."""
    samples = to_int16(audio)
    # The level is set in float on each reading, so 16-bit samples are stored as they are. Others are rounded anyway.
    if (settings.peak or settings.rms_db) and not np.array_equal(to_float(samples), audio):
        gain = level_gain(audio, settings)
        return to_int16(audio * np.float32(gain)), gain
    return samples, 1.0


def recorded_gain(details: Mapping[str, Any]) -> float:
    """Return the factor that brings a sample's audio back to the level that it was recorded at."""
    return 1 / float(details.get(GAIN, 1))
