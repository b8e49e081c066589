"""A recording as a dataset holds it. A conversion stores this, and a dataset in place makes it on each reading."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.resample import converted
from ttsstream.dsp.waveform import Waveform, to_float, to_int16
from ttsstream.recipe.model import MAX_RATE, MIN_RATE, Audio
from ttsstream.transforms.level import levelled, trimmed_span


class Stored(NamedTuple):
    samples: NDArray[np.int16]
    rate: int
    was_trimmed: bool
    was_clipped: bool


def storable_rate(rate: int) -> int:
    return min(max(rate, MIN_RATE), MAX_RATE)


def as_stored(audio: Waveform, rate: int, settings: Audio, *, at_own_rate: bool, trims: bool = True) -> Stored:
    if at_own_rate:
        settings = settings.model_copy(update={"sample_rate": storable_rate(rate)})
    whole = converted(audio, rate, settings)
    audio = whole[trimmed_span(whole, settings)] if trims else whole
    samples = to_int16(audio)
    # The level is set in float on each reading, so 16-bit samples are stored as they are. Others are rounded anyway.
    if (settings.peak or settings.rms_db) and not np.array_equal(to_float(samples), audio):
        samples = to_int16(audio := levelled(audio, settings))
    was_clipped = max(audio.max(initial=0), -audio.min(initial=0)) > 1 + 0.5 / 32768
    return Stored(samples, settings.sample_rate, len(audio) < len(whole), bool(was_clipped))
