"""The features as the peers make them, with torch. What was tried and was slower, on one core:

- One STFT for the padded batch takes over twice as long as one for each utterance: it does not fit the CPU's cache.
- torch's `abs` of a complex tensor is slower than NumPy's, and so is the root of the squares.
- `scipy.ndimage.zoom`, which FastPitch and RAD-MMM stretch the prior with, takes 8 times as long as torch does.

`untuned` keeps torch's `abs` and SciPy's `zoom`, as a pipeline that is copied from those trainers would.
"""

import io
from functools import cache
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.ndimage
import scipy.stats
import torch
from numpy.typing import NDArray
from torch.nn import functional

from benchmarks.compare.setups import Corpus
from benchmarks.corpus import HOP, N_FFT

Item = dict[str, torch.Tensor]
BUFFER = 1000  # utterances that a worker shuffles or buckets; the size in webdataset's README
SHARDS = 8
SHARD_BYTES, CACHE_BYTES = 2**24, 2**27  # of those that download whole shards; the corpus has 340 MB


class Features:
    def __init__(self, corpus: Corpus, *, untuned: bool = False) -> None:
        self.bank, self.window = torch.from_numpy(corpus.filterbank), torch.hann_window(N_FFT)
        self.symbol_ids, self.untuned = corpus.symbol_ids, untuned

    def __call__(self, idx: int, audio: NDArray[np.float32], text: str, pitch: NDArray[np.float32]) -> Item:
        """`audio` is in [-1, 1], and `pitch` is [2, frames]: Hz, and the probability of voicing."""
        return self.item(idx, self.filter_bands(audio), text, *torch.from_numpy(pitch))

    def filter_bands(self, audio: NDArray[np.float32]) -> torch.Tensor:
        """Return the mel before its log."""
        spectrum = torch.stft(torch.from_numpy(audio), N_FFT, HOP, window=self.window, return_complex=True)
        return self.bank @ (spectrum.abs() if self.untuned else torch.from_numpy(np.abs(spectrum.numpy())))

    def item(self, idx: int, bands: torch.Tensor, text: str, hertz: torch.Tensor, p_voiced: torch.Tensor) -> Item:
        """`bands` is the mel before its log, and is overwritten."""
        mel, voiced = bands.clamp_(min=1e-5).log_(), hertz > 0
        return {
            "idx": torch.tensor(idx),
            "mel": mel,
            "text": torch.tensor([self.symbol_ids[character] for character in text]),
            "f0": hertz.clamp(min=1).log_(),
            "voiced_mask": voiced.float(),
            "p_voiced": p_voiced,
            "energy_avg": (mel.mean(dim=0) + 20) / 20,
            "attn_prior": self._prior(mel.shape[1], len(text)),
        }

    def _prior(self, frames: int, tokens: int) -> torch.Tensor:
        coarse = coarse_prior(frames, tokens)
        if self.untuned:
            zoom = (frames / coarse.shape[0], tokens / coarse.shape[1])
            prior = torch.from_numpy(scipy.ndimage.zoom(coarse.numpy(), zoom, order=1, mode="nearest"))
        else:
            prior = functional.interpolate(coarse[None, None], (frames, tokens), mode="bilinear", align_corners=True)
            prior = prior[0, 0]
        return prior.div_(prior.sum(dim=1, keepdim=True))


def sample_of(corpus: Corpus, idx: int) -> dict[str, Any]:
    """Return a row as the peers store it: only what they need, with the audio as WAV."""
    np.save(pitch := io.BytesIO(), corpus.pitches[idx])
    path, text = corpus.rows[idx]
    return {"__key__": str(idx), "wav": path.read_bytes(), "txt": text.encode(), "npy": pitch.getvalue()}


def batch_of(features: Features, samples: list[dict[str, Any]]) -> Item:
    """SciPy decodes them, several times as fast as soundfile."""
    items = []
    for sample in samples:
        audio = scipy.io.wavfile.read(io.BytesIO(sample["wav"]))[1] * np.float32(1 / 32768)
        items.append(
            features(int(sample["__key__"]), audio, sample["txt"].decode(), np.load(io.BytesIO(sample["npy"])))
        )
    return collate(items)


def collate(items: list[Item]) -> Item:
    """Sort by token count, longest first, and copy each utterance once, into zeros."""
    items = sorted(items, key=lambda item: -len(item["text"]))
    batch = {"output_lengths": torch.tensor([len(item["f0"]) for item in items])}
    for name, first in items[0].items():
        shape = [max(sizes) for sizes in zip(*(item[name].shape for item in items), strict=True)]
        batch[name] = first.new_zeros(len(items), *shape)
        for row, item in zip(batch[name], items, strict=True):
            row[tuple(map(slice, item[name].shape))] = item[name]
    return batch


def coarse_prior(frames: int, tokens: int) -> torch.Tensor:
    return _beta_binomial(max(1, round((frames + 1) / 100)) * 100, max(1, round((tokens + 1) / 20)) * 20)


@cache
def _beta_binomial(frames: int, tokens: int) -> torch.Tensor:
    rows = np.arange(1, frames + 1)[:, None]
    pmf = scipy.stats.betabinom.pmf(np.arange(tokens), tokens - 1, 0.05 * rows, 0.05 * (frames + 1 - rows))
    return torch.tensor(pmf, dtype=torch.float32)


def prepare(corpus: Corpus) -> None:
    """Compute the coarse priors before any clock starts, as if they came from a cache on disk at no cost."""
    if not corpus.workload:
        for frames, tokens in corpus.shapes:
            coarse_prior(frames, tokens)
