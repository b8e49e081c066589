"""What is legal but probably not meant, in a recipe or in a clip."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ttsstream.writing import Recipe, Waveform, filterbank, sounding
from ttsstream_shard.corpus.rows import Row

SILENCE_DB, LONG_SILENCE = 40, 1.0  # below the loudest part; seconds
EDGE, EDGE_SHARE = 2 ** (2 / 12), 0.25  # two semitones; of the voiced frames
SLOWEST, FASTEST = 2.5, 35  # symbols a second. English has about 15, and Chinese 5


def recipe_warnings(recipe: Recipe) -> Iterator[str]:
    rate = recipe.audio.sample_rate
    if empty := int((~filterbank(rate, recipe.mel).any(axis=1)).sum()):
        yield f"{empty} mel bands are narrower than an FFT bin, and stay constant. Lower mel.n_mels or raise mel.n_fft."


def like_languages(languages: Iterable[str], recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Yield pairs such as en and en_US, or de-DE and de_DE. Two regions of a language are meant as two."""
    accents = {(recipe.speakers.accent_map or {}).get(name, name) for name in languages}
    spelled = sorted((name.lower().replace("-", "_").split("_"), name) for name in accents)
    for (parts, name), (longer, other) in pairwise(spelled):
        if longer[: len(parts)] == parts:
            yield name, other


def duration_warnings(row: Row, seconds: float) -> Iterator[str]:
    if row.seconds is not None and abs(row.seconds - seconds) > max(0.25, 0.1 * seconds):
        yield "with a listed duration that is far off the audio's"


def clip_warnings(audio: Waveform, hertz: NDArray[np.float32], tokens: int, recipe: Recipe) -> Iterator[str]:
    rate, f0 = recipe.audio.sample_rate, recipe.f0
    start, end = sounding(audio, rate, SILENCE_DB)
    if max(start, len(audio) - end) > LONG_SILENCE * rate:
        yield f"with over {LONG_SILENCE:g} s of silence at an end (--set audio.trim_db={SILENCE_DB} trims it)"
    voiced = hertz[hertz > 0]
    if recipe.f0.track and not len(voiced):
        yield "with no voiced frame"
    elif len(voiced) and np.mean((voiced < f0.fmin * EDGE) | (voiced > f0.fmax / EDGE)) > EDGE_SHARE:
        yield "with a voice at the edge of the f0 range (widen f0.fmin or f0.fmax)"
    seconds = (end - start) / rate
    if tokens and (tokens < SLOWEST * (seconds - 1) or tokens > FASTEST * (seconds + 0.2)):
        yield "with an implausible speaking rate, as when the text is another clip's"
