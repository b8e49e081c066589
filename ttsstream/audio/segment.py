"""The part of a stored clip that an utterance has: choosing it, loading its audio, and cutting columns to match."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.level import full_scale_gain, gain_from, level_gain, random_peak
from ttsstream.audio.storing import recorded_gain
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import Waveform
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

    The audio is int16 or float32. The kernels apply the gain, which saves a copy.
    """
    settings, count = recipe.audio, min(span.length, span.clip_length)
    target_peak = random_peak(settings, key("peak")) if trains and settings.random_peak_db else None
    encoded = None if len(sample.audio) else sample.encoded

    if encoded and (part := encoded.decode_part(settings, span.start, count)):
        audio, level = part
        clip_gain = partial(gain_from, level, settings, target_peak)
    else:
        clip, rate = encoded.decode()[:2] if encoded else (sample.audio, sample.details["sample_rate"])
        audio = clip[span.start : span.start + span.length]
        if rate != settings.sample_rate:
            audio = at_recipes_rate(clip, rate, settings, span.start, count)
        clip_gain = partial(level_gain, clip, settings, target_peak)

    if not (target_peak or settings.peak or settings.rms_db):  # the recipe wants the level that it was recorded at
        gain = recorded_gain(sample.details)
    elif recipe.segment.length(trains) and recipe.segment.level == "clip":
        gain = clip_gain()
    else:
        gain = level_gain(audio, settings, target_peak)

    if span.is_repeated:
        audio = np.resize(audio, span.length)
    elif len(audio) < span.length:
        audio = np.pad(audio, (0, span.length - len(audio)))
    return audio, gain * full_scale_gain(audio)


def load_clip(sample: Sample, recipe: Recipe) -> Waveform:
    """Return a whole clip as float32, at the recipe's rate and level."""
    settings = recipe.audio
    audio = sample.audio
    if audio.dtype == np.int16 or sample.details["sample_rate"] != settings.sample_rate:
        audio = at_recipes_rate(audio, sample.details["sample_rate"], settings)
    gain = level_gain(audio, settings) if settings.peak or settings.rms_db else recorded_gain(sample.details)
    return audio if gain == 1 else audio * np.float32(gain)


@lru_cache(maxsize=64)  # fractions are slow, and each cropped row asks
def samples_per_frame(sample_rate: int, frame_rate: float) -> Fraction:
    """Return the exact length of a frame. A float such as 16000 / 300 is taken for the fraction that it stands for."""
    return sample_rate / Fraction(frame_rate).limit_denominator(100_000)


def shared_frame_step(sample_rate: int, frame_rates: Iterable[float]) -> int:
    """Return the least number of samples that is a whole number of frames at each of these rates, in Hz."""
    return math.lcm(*(samples_per_frame(sample_rate, rate).numerator for rate in frame_rates))


def frames_in_cut(samples: int, frame_rate: float, recipe: Recipe) -> int:
    """Return the frames that a cut of this many samples leaves of an array, if that has so many."""
    hop = samples_per_frame(recipe.audio.sample_rate, frame_rate)
    # At the mel's own rate it gets as many frames as the mel has, which is one more where those are centred.
    return int(recipe.frames(samples)) if hop == recipe.mel.hop_length else math.ceil(samples / hop)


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
    count = frames_in_cut(span.length, frame_rate, recipe)
    if span.is_repeated and array.shape[-1]:
        frames = np.arange(count) * float(hop) % span.clip_length // float(hop)
        return array.take(frames.astype(int), axis=-1, mode="clip")
    return array[..., first : first + count]
