"""Changes of a voice: its speed by resampling, and its formants, pitch or duration by Praat, as RAD-MMM does it."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.waveform import Waveform, resample
from ttsstream.errors import import_extra
from ttsstream.recipe.model import Augment

PITCH_SEARCH = (80, 600)  # Hz


def praat() -> Any:
    return import_extra("parselmouth", "augment", "augment.changes")


def draw_change(settings: Augment, key: int) -> tuple[int, str, float]:
    """Return the number of an entry of `changes`, with its kind and a scale."""
    entry_draw, scale_draw = (half / 2**32 for half in divmod(key, 2**32))  # each is uniform in [0, 1)
    chances = np.cumsum([chance for _, _, chance in settings.changes])
    number = int(np.searchsorted(chances, entry_draw * chances[-1], side="right"))
    kind, scale, _ = settings.changes[number]
    if settings.random_scale:
        scale = 1 + (scale - 1) * scale_draw
    return number, kind, scale


def change_voice(audio: Waveform, sample_rate: int, kind: str, scale: float, key: int) -> Waveform | None:
    """Return the changed audio at the original's peak, or None if that fails, as Praat does on a clip without voice."""
    samples: NDArray[Any] | None
    if kind == "speed":  # as if it had been recorded at another rate
        samples = resample(audio, sample_rate * scale, sample_rate)[: math.ceil(len(audio) / scale)]
    else:
        samples = _change_with_praat(audio, sample_rate, kind, scale, key)
    if samples is None:
        return None
    peak = np.abs(samples).max(initial=0)
    return np.asarray(samples * (np.abs(audio).max() / peak), np.float32) if 0 < peak < np.inf else None


def _change_with_praat(audio: Waveform, sample_rate: int, kind: str, scale: float, key: int) -> NDArray[Any] | None:
    library = praat()
    formant, pitch, duration = (scale if kind == name else 1.0 for name in ("formant", "pitch", "duration"))
    library.praat.run(f"random_initializeWithSeedUnsafelyButPredictably({key % 2**31})")  # for unvoiced stretches
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", library.PraatWarning)
            sound = library.Sound(audio.astype(np.float64), sample_rate)
            changed = library.praat.call(sound, "Change speaker", *PITCH_SEARCH, formant, pitch, 1.0, duration)
    except (library.PraatError, library.PraatWarning):
        return None
    return np.asarray(changed.values[0, : math.ceil(len(audio) * duration)])  # the plan left room for no more
