"""Audio at another rate: by soxr, as librosa does it, or by torchaudio's short windowed sinc."""

import math
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.arrays import prepare_audio
from ttsstream.dsp.jit import inlined, kernel
from ttsstream.dsp.lanes import LANES, Floats, allocate, interleave, load, load_columns, spread, store
from ttsstream.dsp.waveform import FULL_SCALE_GAIN, Waveform, as_floats, resample
from ttsstream.format.records import samples_at
from ttsstream.recipe.model import Audio

ZEROS, ROLLOFF = 6, 0.99  # of the sinc: its crossings on each side, and its cut-off as a share of the lower Nyquist
SOXR_REACH = 256  # samples at the lower rate, beyond which its filter is below float32's rounding
CHUNK = 256  # results in each lane at a time, so that their samples stay in the CPU's first cache


class Samples(Protocol):
    """Mono audio of which a slice can be taken: an array, or a file that decodes just that slice."""

    def __len__(self) -> int: ...
    def __getitem__(self, wanted: slice, /) -> NDArray[Any]: ...


def at_recipes_rate(audio: Samples, rate: int, settings: Audio, start: int = 0, count: int | None = None) -> Waveform:
    """Return a clip of int16 or floats as ⌈samples · new rate / rate⌉ floats, or only `count` of those from `start` on.

    Only the part of the clip that they depend on is worked on.
    """
    count = samples_at(len(audio), rate, settings.sample_rate) - start if count is None else count
    old, new = (each // math.gcd(rate, settings.sample_rate) for each in (rate, settings.sample_rate))
    reach = math.ceil((SOXR_REACH if settings.resampler == "soxr" else ZEROS / ROLLOFF) * max(1, old / new))
    periods = max(0, start * old // new - reach) // old  # where both rates have a sample
    part = audio[periods * old : -(-(start + count) * old // new) + reach]
    start -= periods * new
    if settings.resampler == "sinc" and old != new:
        gain = FULL_SCALE_GAIN if part.dtype == np.int16 else 1.0
        return _apply_sinc(prepare_audio(part), gain, _sinc_weights(old, new, reach), old, int(start), int(count))
    part = resample(as_floats(part), rate, settings.sample_rate)[start : start + count]
    return part if len(part) == count else np.pad(part, (0, count - len(part)))  # soxr may give one fewer


def resample_for_storing(audio: NDArray[Any], rate: int, settings: Audio) -> Waveform:
    """Return a whole clip of int16 or floats as a conversion stores it, which has soxr's own length."""
    if settings.resampler == "soxr" or rate == settings.sample_rate:
        return resample(as_floats(audio), rate, settings.sample_rate)
    return at_recipes_rate(audio, rate, settings)


@lru_cache(maxsize=8)
def _sinc_weights(old: int, new: int, reach: int) -> NDArray[np.float32]:
    """Return [new, taps]: row m weighs the samples from ⌊m · old / new⌋ − reach + 1 on."""
    cutoff, taps = ROLLOFF * min(old, new), 2 * reach
    t = cutoff / old * (np.arange(taps) - reach + 1 - (np.arange(new) * old % new / new)[:, None])
    return np.asarray(cutoff / old * np.sinc(t) * np.cos(np.pi * t / (2 * ZEROS)) ** 2 * (abs(t) < ZEROS), np.float32)


@kernel
def _apply_sinc(audio: NDArray[Any], gain: float, weights: Floats, old: int, start: int, count: int) -> Waveform:
    """Return `count` resampled values from `start` on, each the dot product of the audio with a row of weights.

    Each lane makes an eighth of them. That is a whole number of periods, so all lanes need the same row at once.
    A value is summed tap by tap in whichever lane it falls, so it does not depend on `start`.
    """
    new, taps = weights.shape
    periods = -(-count // (LANES * new))
    run = periods * new
    result = np.empty(LANES * run + LANES, np.float32)
    samples, sums = allocate(CHUNK * old // new + 1 + taps + LANES), allocate(CHUNK)
    rows, places = np.empty(CHUNK, np.int64), np.empty(CHUNK, np.int64)
    whole, part = divmod(old, new)
    for done in range(0, min(run, count), CHUNK):
        tiles = -(-min(CHUNK, run - done) // LANES)
        first, rest = divmod((start + done) * old, new)
        row, place = (start + done) % new, 0
        for i in range(tiles * LANES):  # steps through the rows and the samples without dividing
            rows[i], places[i] = row, place
            row = row + 1 if row + 1 < new else 0
            place, rest = (place + whole, rest + part) if rest + part < new else (place + whole + 1, rest + part - new)
        needed = places[tiles * LANES - 1] + taps
        interleave(audio, np.float32(gain), 0, first - taps // 2 + 1, periods * old, needed, samples)
        for i in range(0, tiles * LANES, 4):
            _sum_four(samples, weights, rows[i:], places[i:], sums[i * LANES :])
        for tile in range(tiles):  # a run's last tile may reach into the next run, with the values that belong there
            values = load_columns(sums, tile * LANES * LANES, LANES)
            for lane in range(LANES):
                store(result, lane * run + done + tile * LANES, values[lane])
    return result[:count]


@inlined
def _sum_four(
    samples: Floats, weights: Floats, rows: NDArray[np.int64], places: NDArray[np.int64], out: Floats
) -> None:
    """Make four neighbouring values side by side, because each addition of one sum waits for the one before."""
    a = b = c = d = spread(0)
    for tap in range(weights.shape[1]):
        a = a + spread(weights[np.uint64(rows[0]), tap]) * load(samples, (places[0] + tap) * LANES)
        b = b + spread(weights[np.uint64(rows[1]), tap]) * load(samples, (places[1] + tap) * LANES)
        c = c + spread(weights[np.uint64(rows[2]), tap]) * load(samples, (places[2] + tap) * LANES)
        d = d + spread(weights[np.uint64(rows[3]), tap]) * load(samples, (places[3] + tap) * LANES)
    store(out, 0, a)
    store(out, LANES, b)
    store(out, 2 * LANES, c)
    store(out, 3 * LANES, d)
