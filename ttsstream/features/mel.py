"""The log-mel spectrogram, made in blocks of frames that stay in the CPU's cache."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from ttsstream.features.jit import kernel
from ttsstream.recipe.model import Mel

BLOCK_FRAMES = 64


def log_mel(audio: NDArray[Any], sample_rate: int, settings: Mel, gain: float = 1.0) -> NDArray[np.float32]:
    """Return the compressed mel spectrogram as [n_mels, 1 + samples // hop_length]. `audio * gain` is in [-1, 1].

    Frames are centred and have a Hann window, as in librosa's `melspectrogram`.
    """
    window, bank, first_bins, last_bins = _tables(sample_rate, settings)
    hop, reflect, squared = settings.hop_length, settings.padding == "reflect", settings.power == 2
    mel = np.zeros((settings.n_mels, 1 + len(audio) // hop), np.float32)
    block = np.empty((BLOCK_FRAMES, settings.n_fft), np.float32)
    audio = audio.view()
    audio.flags.writeable = False  # as a shard's is; numba would compile the other kind again
    for start in range(0, mel.shape[1], BLOCK_FRAMES):
        frames = block[: mel.shape[1] - start]
        _cut_frames(audio, gain, start, hop, reflect, window, frames)
        _add_bands(scipy.fft.rfft(frames).view(np.float32), squared, bank, first_bins, last_bins, mel, start)
    if settings.compression == "log":
        np.log(np.maximum(mel, np.float32(settings.floor), out=mel), out=mel)
    elif settings.compression == "log1p":
        np.log1p(mel, out=mel)
    return mel


def hann_window(settings: Mel) -> NDArray[np.float32]:
    """Return [n_fft], with zeros on both sides of a shorter window."""
    window = np.zeros(settings.n_fft, np.float32)
    margin = (settings.n_fft - settings.win_length) // 2
    hann = np.hanning(settings.win_length + (settings.window == "periodic"))
    window[margin : margin + settings.win_length] = hann[: settings.win_length]
    return window


def filterbank(sample_rate: int, settings: Mel) -> NDArray[np.float32]:
    """Return the triangular filters, as [n_mels, n_fft // 2 + 1].

    This equals `librosa.filters.mel`, whose import alone would cost each worker two seconds.
    """
    ends = np.array([settings.fmin, settings.fmax or sample_rate / 2])
    if settings.scale == "htk":
        corners = np.geomspace(700 + ends[0], 700 + ends[1], settings.n_mels + 2) - 700
    else:  # Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above
        log_step = np.log(6.4) / 27
        low, high = np.minimum(ends, 1000) * 0.015 + np.log(np.maximum(ends, 1000) / 1000) / log_step
        mels = np.linspace(low, high, settings.n_mels + 2)
        corners = np.minimum(mels, 15) / 0.015 * np.exp(log_step * np.maximum(mels - 15, 0))
    left, peak, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    hertz = np.fft.rfftfreq(settings.n_fft, 1 / sample_rate)
    triangles = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(min=0)
    return np.asarray(triangles * 2 / (right - left) if settings.norm == "slaney" else triangles, np.float32)


@lru_cache(maxsize=8)
def _tables(
    sample_rate: int, settings: Mel
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.intp], NDArray[np.intp]]:
    """Return the window, the filterbank, and the first and last bin that each filter touches."""
    bank = filterbank(sample_rate, settings)
    first_bins = (bank > 0).argmax(axis=1)
    return hann_window(settings), bank, first_bins, first_bins + (bank > 0).sum(axis=1) - 1


@kernel
def _cut_frames(
    audio: NDArray[Any],
    gain: float,
    start: int,
    hop: int,
    reflect: bool,
    window: NDArray[np.float32],
    out: NDArray[Any],
) -> None:
    """Fill `out` with the windowed frames from number `start` on, without a scaled or a padded copy of the audio."""
    scale, size, last = np.float32(gain), len(window), len(audio) - 1
    for t in range(len(out)):
        first, frame = (start + t) * hop - size // 2, out[t]
        if 0 <= first <= len(audio) - size:
            samples = audio[first:]
            for j in range(size):
                frame[j] = np.float32(samples[j]) * scale * window[j]
            continue
        for j in range(size):
            at = first + j
            while reflect and last > 0 and not 0 <= at <= last:
                at = -at if at < 0 else 2 * last - at
            frame[j] = np.float32(audio[at]) * scale * window[j] if 0 <= at <= last else 0


@kernel
def _add_bands(
    spectrum: NDArray[np.float32],
    squared: bool,
    bank: NDArray[np.float32],
    first_bins: NDArray[np.intp],
    last_bins: NDArray[np.intp],
    mel: NDArray[np.float32],
    start: int,
) -> None:
    """Add the filtered magnitudes of `spectrum` [frames, (real, imaginary) × bins] to `mel`, from frame `start`."""
    frames, bins = len(spectrum), last_bins.max() + 1
    # Time is the inner axis below: a filter is too narrow to fill the CPU's vectors.
    magnitudes = np.empty((bins, BLOCK_FRAMES + 16), np.float32)  # rows a power of two apart would evict each other
    column = np.empty(bins, np.float32)
    for t in range(frames):
        pairs = spectrum[t]
        for k in range(bins):
            column[k] = np.sqrt(pairs[2 * k] * pairs[2 * k] + pairs[2 * k + 1] * pairs[2 * k + 1])
        if squared:
            column *= column
        for k in range(bins):
            magnitudes[k, t] = column[k]
    for band in range(len(bank)):
        total = mel[band, start : start + frames]
        for k in range(first_bins[band], last_bins[band] + 1):
            weight, row = bank[band, k], magnitudes[k]
            for t in range(frames):
                total[t] += weight * row[t]
