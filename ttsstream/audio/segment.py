"""From a stored clip to the audio that its features are made of: at the recipe's rate, cut, and levelled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.level import level_gain, random_peak
from ttsstream.audio.storing import recorded_gain
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import FULL_SCALE_GAIN, Waveform
from ttsstream.format.records import samples_at
from ttsstream.format.sample import Sample
from ttsstream.recipe.model import Recipe


class Stretch(NamedTuple):
    audio: NDArray[Any]  # int16 as stored, or float32 if it was resampled
    gain: float  # brings it to the recipe's level
    start: int  # in the whole clip, at the recipe's rate
    is_repeated: bool


def as_loaded(sample: Sample, recipe: Recipe) -> Waveform:
    """Return a whole clip at the recipe's rate and level."""
    settings = recipe.audio
    audio = at_recipes_rate(sample.audio, sample.details["sample_rate"], settings)
    gain = level_gain(audio, settings) if settings.peak or settings.rms_db else recorded_gain(sample.details)
    return audio if gain == 1 else audio * np.float32(gain)


def stretch_of(sample: Sample, recipe: Recipe, *, trains: bool, on_frames: bool, key: Callable[[str], int]) -> Stretch:
    """`trains` says that it is of the train split, `on_frames` that it must start on a frame."""
    clip, rate, settings, segment = sample.audio, sample.details["sample_rate"], recipe.audio, recipe.segment
    whole = samples_at(len(clip), rate, settings.sample_rate)
    wanted, is_cut, start = int(recipe.kept_samples(whole, trains)), segment.length(trains) is not None, 0
    if is_cut and whole > wanted and (trains or segment.held_out == "random"):
        step = recipe.mel.hop_length if on_frames else 1
        start = key("segment") % ((whole - wanted) // step + 1) * step

    audio: NDArray[Any] = clip[start : start + wanted]
    if rate != settings.sample_rate:
        audio = at_recipes_rate(clip, rate, settings, start, min(wanted, whole))
    peak = random_peak(settings, key("peak")) if trains and settings.random_peak_db else None
    if is_cut and segment.level == "clip":
        gain = level_gain(clip, settings, peak) / (1 if audio.dtype == np.int16 else FULL_SCALE_GAIN)
    else:
        gain = level_gain(audio, settings, peak)
    if not (peak or settings.peak or settings.rms_db):
        gain *= recorded_gain(sample.details)
    if len(audio) < wanted:
        audio = np.resize(audio, wanted) if segment.short == "repeat" else np.pad(audio, (0, wanted - len(audio)))
    return Stretch(audio, gain, start, whole < wanted and segment.short == "repeat")
