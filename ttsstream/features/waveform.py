"""Audio before its features: rate, level and ends, and the f0 track that the recipe asks for."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from ttsstream.features.pitch import track_pitch
from ttsstream.recipe.model import Audio, Recipe

Waveform = NDArray[np.float32]  # mono, in [-1, 1]
BLOCK_SECONDS = 0.01
FULL_SCALE_GAIN = 1 / 32768  # of int16


def to_float(audio: NDArray[Any], gain: float = FULL_SCALE_GAIN) -> Waveform:
    return np.asarray(np.multiply(audio, gain, dtype=np.float32))


def to_int16(audio: Waveform) -> NDArray[np.int16]:
    return np.asarray(np.rint(audio * 32768).clip(-32768, 32767), np.int16)


def resampled(audio: Waveform, old_rate: float, new_rate: float) -> Waveform:
    # In float32, because soxr would dither int16.
    return audio if old_rate == new_rate else np.asarray(soxr.resample(audio, old_rate, new_rate, quality="HQ"))


def levelled(audio: Waveform, settings: Audio) -> Waveform:
    gain = level_gain(audio, settings)
    return audio if gain == 1 else audio * np.float32(gain)


def level_gain(audio: NDArray[Any], settings: Audio) -> float:
    """Return the factor that brings floats or int16 to the recipe's peak, or to its RMS as far as full scale allows."""
    wanted = settings.peak or settings.rms_db
    if not (wanted and (peak := max(float(audio.max(initial=0)), -float(audio.min(initial=0))))):
        return FULL_SCALE_GAIN if audio.dtype == np.int16 else 1.0
    gain = (settings.peak or 1) / peak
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


def pitch_of(audio: Waveform, recipe: Recipe) -> NDArray[np.float32]:
    """Return [2, frames]: f0 in Hz with 0 where unvoiced, and the probability of voicing."""
    rate, mel = recipe.audio.sample_rate, recipe.mel
    most = max(1, rate // (recipe.f0.min_rate or rate))
    factor = next(k for k in range(most, 0, -1) if not (rate % k or mel.n_fft % (2 * k) or mel.hop_length % k))
    frame, hop = mel.n_fft // factor, mel.hop_length // factor
    track = track_pitch(resampled(audio, factor, 1), rate // factor, recipe.f0, frame_length=frame, hop_length=hop)
    return fit_frames(track, recipe.frames(len(audio)))


def fit_frames(track: NDArray[Any], frames: int) -> NDArray[Any]:
    """Cut the last axis to this length, or fill it up with zeros."""
    return np.pad(track[..., :frames], [(0, 0)] * (track.ndim - 1) + [(0, max(0, frames - track.shape[-1]))])
