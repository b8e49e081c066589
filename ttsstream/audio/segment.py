"""The part of a stored clip that an utterance has: choosing it, loading its audio, and cutting columns to match."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.level import level_gain, random_peak
from ttsstream.audio.storing import recorded_gain
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import FULL_SCALE_GAIN, Waveform
from ttsstream.format.sample import Sample
from ttsstream.recipe.model import Recipe

MAX_FRAME_STEP = 0.5  # seconds between the places where a cut may start
RandomKey = Callable[[str], int]  # from a draw's purpose to 64 random bits


class Span(NamedTuple):
    """A segment of a clip, or all of it, in samples at the recipe's rate."""

    start: int
    length: int  # more than the clip's own if a short clip is filled up
    clip_length: int
    is_repeated: bool  # it is filled up with repeats of the clip, and not with zeros


def choose_span(clip_length: int, recipe: Recipe, *, trains: bool, step: int, key: RandomKey) -> Span:
    """Return the span of a clip of the train split, or of another. It starts on a multiple of `step`."""
    segment, start = recipe.segment, 0
    if not (segment.samples or segment.whole_frames):
        return Span(0, clip_length, clip_length, False)
    length = int(recipe.kept_samples(clip_length, trains))
    is_random = segment.samples and (trains or segment.held_out == "random")
    if is_random and clip_length > length:
        choices = (clip_length - length) // step + 1
        start = key("segment") % choices * step
    return Span(start, length, clip_length, clip_length < length and segment.short == "repeat")


def load_span(
    sample: Sample, span: Span, recipe: Recipe, *, trains: bool, key: RandomKey
) -> tuple[NDArray[Any], float]:
    """Return a span's audio at the recipe's rate, and the gain that brings it to the recipe's level.

    The audio is int16 as stored, or float32 if it was resampled. The kernels apply the gain, which saves a copy.
    """
    clip, rate, settings = sample.audio, sample.details["sample_rate"], recipe.audio
    audio: NDArray[Any] = clip[span.start : span.start + span.length]
    if rate != settings.sample_rate:
        audio = at_recipes_rate(clip, rate, settings, span.start, min(span.length, span.clip_length))

    gain = _choose_gain(sample, audio, recipe, trains, key)
    if span.is_repeated:
        audio = np.resize(audio, span.length)
    elif len(audio) < span.length:
        audio = np.pad(audio, (0, span.length - len(audio)))
    return audio, gain


def _choose_gain(sample: Sample, audio: NDArray[Any], recipe: Recipe, trains: bool, key: RandomKey) -> float:
    """Return the factor from a span's audio, whether int16 or float, to the recipe's level with full scale at 1."""
    settings = recipe.audio
    to_full_scale = FULL_SCALE_GAIN if audio.dtype == np.int16 else 1.0
    peak = random_peak(settings, key("peak")) if trains and settings.random_peak_db else None
    if not (peak or settings.peak or settings.rms_db):  # the recipe wants the level that the clip was recorded at
        return to_full_scale * recorded_gain(sample.details)
    if recipe.segment.length(trains) and recipe.segment.level == "clip":  # measured on the whole clip, which is int16
        return level_gain(sample.audio, settings, peak) / FULL_SCALE_GAIN * to_full_scale
    return level_gain(audio, settings, peak)


def load_clip(sample: Sample, recipe: Recipe) -> Waveform:
    """Return a whole clip as float32, at the recipe's rate and level."""
    settings = recipe.audio
    audio = at_recipes_rate(sample.audio, sample.details["sample_rate"], settings)
    gain = level_gain(audio, settings) if settings.peak or settings.rms_db else recorded_gain(sample.details)
    return audio if gain == 1 else audio * np.float32(gain)


def samples_per_frame(sample_rate: int, frame_rate: float) -> Fraction:
    """Return the exact length of a frame. A float such as 16000 / 300 is taken for the fraction that it stands for."""
    return sample_rate / Fraction(frame_rate).limit_denominator(100_000)


def shared_frame_step(sample_rate: int, frame_rates: Iterable[float]) -> int:
    """Return the least number of samples that is a whole number of frames at each of these rates, in Hz."""
    return math.lcm(*(samples_per_frame(sample_rate, rate).numerator for rate in frame_rates))


def cut_frames(array: NDArray[Any], frame_rate: float, span: Span, recipe: Recipe) -> NDArray[Any]:
    """Return the frames of a span, from an array whose last axis is time. Zeros that fill a clip up get no frames.

    Raises:
        ValueError: The span does not start on a frame.
    """
    if span.length == span.clip_length:
        return array
    hop = samples_per_frame(recipe.audio.sample_rate, frame_rate)
    first, rest = divmod(span.start, hop)
    if rest:
        raise ValueError("the segment does not start on one of its frames")
    # At the mel's own rate it gets as many frames as the mel has, which is one more where those are centred.
    count = recipe.frames(span.length) if hop == recipe.mel.hop_length else math.ceil(span.length / hop)
    if span.is_repeated and array.shape[-1]:
        frames = np.arange(count) * float(hop) % span.clip_length // float(hop)
        return array.take(frames.astype(int), axis=-1, mode="clip")
    return array[..., first : first + count]
