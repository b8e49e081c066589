"""Short, slow, obvious versions of the kernels."""

from unittest import mock

import librosa
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch


def log_mel(audio, rate, *, n_fft=1024, hop_length=256, win_length=1024, n_mels=80, fmin=0, fmax=8000):
    spectrum = librosa.stft(audio, n_fft=n_fft, hop_length=hop_length, win_length=win_length, pad_mode="reflect")
    bank = librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=n_mels, fmin=fmin, fmax=fmax)
    return np.log(np.maximum(bank @ np.abs(spectrum), 1e-5))


def beta_binomial(rows, n, scaling):
    i = np.arange(1, rows + 1)[:, None]
    return scipy.stats.betabinom.pmf(np.arange(n + 1), n, scaling * i, scaling * (rows + 1 - i))


def prior(kind, frames, tokens, scaling=0.05):
    if kind == "exact":
        return beta_binomial(frames, tokens - 1, scaling)
    rows, columns = max(1, round((frames + 1) / 100)) * 100, max(1, round((tokens + 1) / 20)) * 20
    zoom = (frames / rows, tokens / columns)
    if kind == "fastpitch":
        return scipy.ndimage.zoom(beta_binomial(columns, rows, 1)[:, :-1].T, zoom, order=1)
    resized = scipy.ndimage.zoom(beta_binomial(rows, columns - 1, 0.05), zoom, order=1, mode="nearest")
    return resized / resized.sum(axis=1, keepdims=True)


def pyin(audio, rate, *, flavor="0.11", fmin=50, fmax=640, frame_length=1024, hop_length=256):
    """librosa 0.11, given the older releases' difference function and initial state for their flavors."""
    pytest.importorskip("librosa", "0.11")
    options = {"fmin": fmin, "fmax": fmax, "frame_length": frame_length, "hop_length": hop_length, "fill_na": 0}
    if flavor == "0.11":
        return librosa.pyin(audio, sr=rate, **options)[::2]
    half, first, viterbi = frame_length // 2, int(flavor == "0.9"), librosa.sequence.viterbi

    def differences(frames, shortest, longest):
        lags, exact = np.arange(min(longest, half - 1) + 1), frames.astype(np.float64)
        r = np.array([(exact[first : half + 1] * exact[first + lag : half + 1 + lag]).sum(axis=0) for lag in lags])
        squares = np.cumsum(frames**2, axis=0)
        r, e = (np.where(np.abs(x) < 1e-6, 0, x) for x in (r, squares[half + lags] - squares[lags]))
        d = (e[0] + e - 2 * r)[1:]
        return (d / (np.cumsum(d, axis=0) / lags[1:, None] + np.finfo(float).tiny))[shortest - 1 :]

    def start_unvoiced(observations, transition, p_init):
        return viterbi(observations, transition, p_init=2 * p_init * (np.arange(len(p_init)) >= len(p_init) // 2))

    with (
        mock.patch("librosa.core.pitch._cumulative_mean_normalized_difference", differences),
        mock.patch("librosa.sequence.viterbi", start_unvoiced),
    ):
        return librosa.pyin(audio, sr=rate, pad_mode="constant" if first else "reflect", **options)[::2]


def torch_spectrogram(audio, margin, epsilon=0.0, n_fft=1024, hop=256):
    """torch's own STFT of a tensor [..., samples], in its type."""
    padded = torch.nn.functional.pad(audio.reshape(-1, 1, audio.shape[-1]), (margin, margin), "reflect")[:, 0]
    window = torch.hann_window(n_fft, dtype=audio.dtype)
    spectrum = torch.view_as_real(torch.stft(padded, n_fft, hop, window=window, center=False, return_complex=True))
    return (spectrum.square().sum(-1) + epsilon).sqrt().reshape(*audio.shape[:-1], n_fft // 2 + 1, -1)


def windowed_sinc(audio, old, new):
    """torchaudio's default resampler, by its definition."""
    cutoff, result = 0.99 * min(old, new), []
    for m in range(-(-len(audio) * new // old)):
        k = np.arange(max(0, m * old // new - 80), min(len(audio), m * old // new + 80))
        t = cutoff * (k / old - m / new)
        result.append(cutoff / old * np.sum(audio[k] * np.sinc(t) * np.cos(np.pi * t / 12) ** 2 * (abs(t) < 6)))
    return np.array(result)
