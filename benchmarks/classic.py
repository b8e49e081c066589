"""The usual FastPitch or RAD-MMM loader: a file per utterance, STFT by convolution, cached f0, interpolated prior."""

from functools import cache
from pathlib import Path

import librosa
import numpy as np
import scipy.io.wavfile
import scipy.ndimage
import scipy.stats
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

Item = dict[str, torch.Tensor]
N_FFT, HOP, RATE = 1024, 256, 22050


class ClassicDataset(Dataset[Item]):
    """`clips` are (audio, text, cached f0). It skips what the originals compute and never use, such as the phase."""

    def __init__(self, clips: list[tuple[Path, str, Path]]) -> None:
        self.clips = clips
        fourier = np.fft.rfft(np.eye(N_FFT), axis=0) * librosa.filters.get_window("hann", N_FFT)
        self.basis = torch.tensor(np.vstack([fourier.real, fourier.imag])[:, None], dtype=torch.float32)
        self.bank = torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=N_FFT, n_mels=80, fmax=8000))

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, number: int) -> Item:
        path, text, f0_path = self.clips[number]
        audio = torch.from_numpy(scipy.io.wavfile.read(path)[1].astype(np.float32)) / 32768
        padded = functional.pad(audio[None, None], (N_FFT // 2, N_FFT // 2), mode="reflect")
        real, imaginary = functional.conv1d(padded, self.basis, stride=HOP)[0].chunk(2)
        mel = (self.bank @ torch.sqrt(real**2 + imaginary**2)).clamp(min=1e-5).log()
        tokens, cached = torch.tensor(list(text.encode())), torch.load(f0_path, weights_only=True)
        return {
            "mel": mel.T,
            "text": tokens,
            "f0": torch.where(cached["f0"] > 0, cached["f0"].log(), 0),
            "voiced_mask": cached["voiced_mask"],
            "p_voiced": cached["p_voiced"],
            "energy_avg": (mel.mean(dim=0) + 20) / 20,
            "attn_prior": torch.from_numpy(interpolated_prior(mel.shape[1], len(tokens))),
        }


def collate(items: list[Item]) -> Item:
    items = sorted(items, key=lambda item: -len(item["text"]))
    for item in items:
        item["attn_prior"] = functional.pad(item["attn_prior"], (0, len(items[0]["text"]) - len(item["text"])))
    batch = {name: pad_sequence([item[name] for item in items], batch_first=True) for name in items[0]}
    return batch | {"mel": batch["mel"].mT, "output_lengths": torch.tensor([len(item["f0"]) for item in items])}


def interpolated_prior(frames: int, tokens: int) -> NDArray[np.float32]:
    coarse = _coarse_prior(max(1, round((frames + 1) / 100)) * 100, max(1, round((tokens + 1) / 20)) * 20)
    zoom = (frames / coarse.shape[0], tokens / coarse.shape[1])
    prior = scipy.ndimage.zoom(coarse, zoom, order=1, mode="nearest")
    return np.asarray(prior / prior.sum(axis=1, keepdims=True))


@cache
def _coarse_prior(frames: int, tokens: int) -> NDArray[np.float32]:
    rows = np.arange(1, frames + 1)[:, None]
    pmf = scipy.stats.betabinom.pmf(np.arange(tokens), tokens - 1, 0.05 * rows, 0.05 * (frames + 1 - rows))
    return np.asarray(pmf, np.float32)
